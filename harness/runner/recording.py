"""Turns scored cells into a run's records."""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np
import pandas as pd
import torch

from harness.graph import Flips
from harness.records import Records
from harness.runner.cells import Cell
from harness.runner.failures import Failure
from harness.runner.grid import Grid
from harness.runner.keys import digest
from harness.runner.ledger import Ledger
from harness.runner.manifest import Manifest
from harness.tensor_file import Entry


class Recorder:
    def __init__(self, name: str, grid: Grid, device: torch.device) -> None:
        self._rows: list[dict[str, Any]] = []
        self._outcomes: list[dict[str, np.ndarray]] = []
        self._flips: dict[str, pd.DataFrame] = {}
        self._manifest, self._shown = Manifest(name, grid, device), set[str]()

    def add(self, ledger: Ledger, cell: Cell, scored: Entry | Failure, flips: Entry | Failure | None) -> None:
        """A cell that could not run gets a row with the reason."""
        name = digest(ledger.key(cell), cell.labels)
        row = cell.labels | {"cell": name, "split": ledger.grid.split, "split_size": len(ledger.split)}
        self._manifest.add(name, ledger.dataset, cell)
        if isinstance(flips, Failure):
            row |= self._failed(flips)
        elif isinstance(scored, Failure):
            row |= self._failed(scored)
        else:
            row |= self._scores(name, ledger, cell, scored, flips) | {"status": "ok"}
        self._rows.append(row)

    def records(self) -> Records:
        columns = self._outcomes[0] if self._outcomes else ()
        outcomes = pd.DataFrame({name: np.concatenate([part[name] for part in self._outcomes]) for name in columns})
        flips = pd.concat(self._flips.values()) if self._flips else pd.DataFrame()
        return Records(pd.DataFrame(self._rows), outcomes, flips, self._manifest.entries)

    def _scores(self, name: str, ledger: Ledger, cell: Cell, scored: Entry, made: Entry | None) -> dict[str, Any]:
        dataset, nodes = ledger.dataset, ledger.nodes_for(cell.victim)
        degrees = dataset.graph.degree(dataset.target)
        tensors = scored.tensors | {"node": nodes, "label": dataset.labels[nodes], "degree": degrees[nodes]}
        outcome = {column: tensor.cpu().numpy() for column, tensor in tensors.items()}
        outcome["node_id"] = np.array(dataset.ids_of(dataset.target, nodes.tolist()), dtype=object)
        row = scored.facts | accuracies(outcome)
        self._manifest.add_threads(int(row.pop("training_threads")))
        if made:
            key = ledger.flips_key(cell)
            if "threads" in made.facts:
                self._manifest.add_threads(made.facts["threads"])
            row |= made.facts | {"flips": key, "diagnostics": json.dumps(made.facts["diagnostics"])}
            # Flips are made for the whole sample, even if this victim scores only the start of it.
            row["attack_seconds"] *= len(nodes) / len(ledger.attacked_nodes(cell))
            if key not in self._flips:
                self._flips[key] = _listed(ledger, Flips(made.tensors["flips"])).assign(flips=key)
        self._outcomes.append(outcome | {"cell": np.full(len(nodes), name, dtype=object)})
        return row

    def _failed(self, failure: Failure) -> dict[str, str]:
        """A traceback is shown once, however many cells share the fault."""
        if failure.trace not in self._shown:
            self._shown.add(failure.trace)
            print(failure.trace, end="", file=sys.stderr)
        return {"status": failure.status}


def hits(outcomes: Any) -> dict[str, Any]:
    """For each score, which of a cell's targets count towards it. A flagged one counts with its clean prediction."""
    before = np.asarray(outcomes["clean"] == outcomes["label"])
    after = np.where(outcomes["flagged"], before, outcomes["attacked"] == outcomes["label"])
    return {"clean_micro_f1": before, "micro_f1": after, "robust_accuracy": before & after}


def accuracies(outcomes: Any) -> dict[str, float]:
    """A cell's scores from its columns of outcomes."""
    count = len(outcomes["label"])
    return {"targets": count} | {name: 100 * right.sum() / count for name, right in hits(outcomes).items()}


def _listed(ledger: Ledger, flips: Flips) -> pd.DataFrame:
    dataset, used = ledger.dataset, flips.used
    nodes, (indices, heads, tails) = ledger.nodes[used.nonzero()[:, 0]].tolist(), flips.triples[used].T.tolist()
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
