"""Turns scored cells into a run's records."""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np
import pandas as pd
import torch

from harness.errors import InputError
from harness.graph import Flips
from harness.records import Records
from harness.runner.cells import Cell
from harness.runner.failures import describe_failure
from harness.runner.grid import Grid
from harness.runner.keys import digest
from harness.runner.manifest import Manifest
from harness.runner.workshop import Workshop


class Recorder:
    def __init__(self, name: str, grid: Grid, device: torch.device) -> None:
        self._rows: list[dict[str, Any]] = []
        self._outcomes: list[dict[str, np.ndarray]] = []
        self._flips: dict[str, pd.DataFrame] = {}
        self._manifest, self._shown = Manifest(name, grid, device), set[str]()

    def add(self, workshop: Workshop, cell: Cell) -> None:
        """Score a cell. One that cannot run gets a row with the reason, and the grid goes on."""
        name = digest(workshop.key(cell), cell.labels)
        row = cell.labels | {"cell": name, "split": workshop.grid.split, "split_size": len(workshop.split)}
        self._manifest.add(name, workshop.dataset, cell)
        try:
            row |= self._scores(name, workshop, cell) | {"status": "ok"}
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            row["status"], trace = describe_failure(error, cell)
            self._show(trace)
        self._rows.append(row)

    def records(self) -> Records:
        columns = self._outcomes[0] if self._outcomes else ()
        outcomes = pd.DataFrame({name: np.concatenate([part[name] for part in self._outcomes]) for name in columns})
        flips = pd.concat(self._flips.values()) if self._flips else pd.DataFrame()
        return Records(pd.DataFrame(self._rows), outcomes, flips, self._manifest.entries)

    def _scores(self, name: str, workshop: Workshop, cell: Cell) -> dict[str, Any]:
        scored, nodes = workshop.score(cell), workshop.nodes_for(cell.victim)
        dataset = workshop.dataset
        degrees = dataset.graph.degree(dataset.target)
        tensors = scored.tensors | {"node": nodes, "label": dataset.labels[nodes], "degree": degrees[nodes]}
        outcome = {column: tensor.cpu().numpy() for column, tensor in tensors.items()}
        outcome["node_id"] = np.array(dataset.ids_of(dataset.target, nodes.tolist()), dtype=object)
        row = scored.facts | accuracies(outcome)
        if cell.attack:
            key, made = workshop.flips_key(cell), workshop.flips(cell)
            row |= made.facts | {"flips": key, "diagnostics": json.dumps(made.facts["diagnostics"])}
            # Flips are made for the whole sample, even if this victim scores only the start of it.
            row["attack_seconds"] *= len(nodes) / len(workshop.attacked_nodes(cell))
            if key not in self._flips:
                self._flips[key] = _listed(workshop, Flips(made.tensors["flips"])).assign(flips=key)
        self._outcomes.append(outcome | {"cell": np.full(len(nodes), name, dtype=object)})
        return row

    def _show(self, trace: str) -> None:
        """Once, however many cells share the fault."""
        if trace and trace not in self._shown:
            self._shown.add(trace)
            print(trace, end="", file=sys.stderr)


def hits(outcomes: Any) -> dict[str, Any]:
    """For each score, which of a cell's targets count towards it. A flagged one counts with its clean prediction."""
    before = np.asarray(outcomes["clean"] == outcomes["label"])
    after = np.where(outcomes["flagged"], before, outcomes["attacked"] == outcomes["label"])
    return {"clean_micro_f1": before, "micro_f1": after, "robust_accuracy": before & after}


def accuracies(outcomes: Any) -> dict[str, float]:
    """A cell's scores from its columns of outcomes."""
    count = len(outcomes["label"])
    return {"targets": count} | {name: 100 * right.sum() / count for name, right in hits(outcomes).items()}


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
