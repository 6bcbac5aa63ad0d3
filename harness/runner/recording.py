"""Turns scored cells into a run's records."""

from __future__ import annotations

import json
import os
import platform
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from harness.errors import IllegalFlipsError, InputError, NotApplicableError
from harness.graph import Flips
from harness.records import Records
from harness.runner.cells import Cell
from harness.runner.grid import Grid
from harness.runner.keys import digest
from harness.runner.workshop import Workshop


class Recorder:
    def __init__(self, name: str, grid: Grid, device: torch.device) -> None:
        self._rows: list[dict[str, Any]] = []
        self._outcomes: list[dict[str, np.ndarray]] = []
        self._flips: dict[str, pd.DataFrame] = {}
        self._manifest: dict[str, Any] = {
            "preset": name,
            "grid": grid.model_dump(mode="json"),
            "departures": grid.departures,
            "versions": {"python": platform.python_version()}
            | {package: version(package) for package in ("ghattack-harness", "torch", "numpy")},
            "hardware": {
                "platform": platform.platform(),
                "cores": os.cpu_count(),
                "threads": torch.get_num_threads(),
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            },
        } | {section: {} for section in ("datasets", "notes", "plugins", "cells")}

    def add(self, workshop: Workshop, cell: Cell) -> None:
        """Score a cell. One that cannot run gets a row with the reason, and the grid goes on."""
        name = digest(workshop.key(cell), cell.labels)
        row = cell.labels | {"cell": name, "split": workshop.grid.split, "split_size": len(workshop.split)}
        self._describe(name, workshop, cell)
        try:
            row |= self._scores(name, workshop, cell) | {"status": "ok"}
        except InputError:
            raise
        except Exception as error:
            row["status"] = _status(error)
        self._rows.append(row)

    def records(self) -> Records:
        columns = self._outcomes[0] if self._outcomes else ()
        outcomes = pd.DataFrame({name: np.concatenate([part[name] for part in self._outcomes]) for name in columns})
        flips = pd.concat(self._flips.values()) if self._flips else pd.DataFrame()
        return Records(pd.DataFrame(self._rows), outcomes, flips, self._manifest)

    def _scores(self, name: str, workshop: Workshop, cell: Cell) -> dict[str, Any]:
        scored, nodes = workshop.score(cell), workshop.nodes_for(cell.victim)
        dataset = workshop.dataset
        tensors = scored.tensors | {"node": nodes, "label": dataset.labels[nodes], "degree": workshop.degrees[nodes]}
        outcome = {column: tensor.cpu().numpy() for column, tensor in tensors.items()}
        outcome["node_id"] = np.array(dataset.ids_of(dataset.target, nodes.tolist()), dtype=object)
        row = scored.facts | accuracies(outcome)
        if cell.attack:
            key, made = workshop.flips_key(cell), workshop.flips(cell)
            row |= made.facts | {"flips": key, "diagnostics": json.dumps(made.facts["diagnostics"])}
            row["access"] = cell.attack.settings.needs
            # Flips are made for the whole sample, even if this victim scores only the start of it.
            row["attack_seconds"] *= len(nodes) / len(workshop.nodes)
            if key not in self._flips:
                self._flips[key] = _listed(workshop, Flips(made.tensors["flips"])).assign(flips=key)
        self._outcomes.append(outcome | {"cell": np.full(len(nodes), name, dtype=object)})
        return row

    def _describe(self, name: str, workshop: Workshop, cell: Cell) -> None:
        dataset, manifest = workshop.dataset, self._manifest
        manifest["datasets"][dataset.name] = {"fingerprint": dataset.fingerprint, "caveat": dataset.caveat}
        specs = {role: getattr(cell, role) for role in ("victim", "attack", "surrogate", "defense", "links")}
        manifest["cells"][name] = {role: spec.key for role, spec in specs.items() if spec}
        for spec in filter(None, specs.values()):
            if spec.key not in manifest["plugins"]:
                manifest["plugins"][spec.key] = {"name": spec.name, "settings": spec.settings.model_dump(mode="json")}
        if cell.attack and (note := cell.attack.settings.note):
            variant = cell.labels["attack_variant"]
            manifest["notes"][cell.attack.name + (f" ({variant})" if variant else "")] = note


def accuracies(outcomes: Any) -> dict[str, float]:
    """A cell's scores from its columns of outcomes. A flagged target counts with its clean prediction."""
    before = outcomes["clean"] == outcomes["label"]
    after = np.where(outcomes["flagged"], before, outcomes["attacked"] == outcomes["label"])
    right = {"clean_micro_f1": before, "micro_f1": after, "robust_accuracy": before & after}
    return {"targets": len(before)} | {name: 100 * hits.sum() / len(before) for name, hits in right.items()}


def _listed(workshop: Workshop, flips: Flips) -> pd.DataFrame:
    dataset, used = workshop.dataset, flips.used
    nodes, (indices, heads, tails) = workshop.nodes[used.nonzero()[:, 0]].tolist(), flips.triples[used].T.tolist()
    relations = [dataset.graph.schema.relations[index] for index in indices]
    return pd.DataFrame(
        {
            "node": nodes,
            "relation": [relation.name for relation in relations],
            "head": heads,
            "tail": tails,
            "kind": np.where(dataset.graph.has(flips)[used].cpu().numpy(), "delete", "add"),
            "node_id": dataset.ids_of(dataset.target, nodes),
            "head_id": [dataset.ids_of(r.head, [head])[0] for r, head in zip(relations, heads, strict=True)],
            "tail_id": [dataset.ids_of(r.tail, [tail])[0] for r, tail in zip(relations, tails, strict=True)],
        }
    )


def _status(error: Exception) -> str:
    message = " ".join(str(error).split())
    if isinstance(error, NotApplicableError):
        return f"n/a: {message}"
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in message:
        return "failed: out of memory"
    if isinstance(error, IllegalFlipsError):
        return f"failed: illegal flips: {message}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"failed: {type(error).__name__}: {message} ({Path(frame.filename).name}, line {frame.lineno})"
