"""Records small enough to work out by hand."""

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from harness.records import Records
from harness.tables import tables

RELATIONS = {"target": "paper", "relations": {"cites": ["paper", "paper"], "wrote": ["author", "paper"]}}


def first(right, of=10):
    return np.arange(of) < right


def cell(attack, victim, right=None, clean=True, flagged=False, degree=1, spent=0, edits=(), **columns):
    """A result in which the attacked victim gets the targets in `right` right, with its outcomes and flips.

    Targets are the nodes 0, 3, 6 and so on. Each gets `spent` flips, or `edits` lists them all.
    """
    row = {"dataset": "acm", "attack": attack, "victim": victim, "budget": "5", "seed": 0, "split": "test"}
    row |= {"status": "ok", **columns}
    row["cell"] = row["flips"] = repr(row)
    if right is None:
        return row, None, None
    outcomes = pd.DataFrame({"node": np.arange(len(right)) * 3, "cell": row["cell"], "label": 1, "degree": degree})
    outcomes = outcomes.assign(clean=clean * 1, attacked=np.asarray(right) * 1, flagged=flagged)
    final = np.where(outcomes.flagged, outcomes.clean, outcomes.attacked)
    row["micro_f1"] = 100 * f1_score(outcomes.label, final, average="micro")
    row["robust_accuracy"] = 100 * (final & outcomes.clean).mean()
    edits = edits or [(node, "wrote", i, node, "add") for i, node in enumerate(outcomes.node.repeat(spent))]
    flips = pd.DataFrame(edits, columns=["node", "relation", "head", "tail", "kind"]).assign(flips=row["flips"])
    flips = flips.assign(**{f"{end}_id": flips[end].astype(str) for end in ("node", "head", "tail")})
    return {**row, "targets": len(right)}, outcomes.assign(node_id=outcomes.node.astype(str)), flips


def records(*cells, **manifest):
    rows, *parts = zip(*cells, strict=True)
    return Records(pd.DataFrame(rows), *(pd.concat([*part, pd.DataFrame()]) for part in parts), manifest)


def named(source, **options):
    return {table.name: table for table in tables(source, **options)}


def notes(table):
    return "\n".join(table.notes)


def bold(table, column):
    return [row for row, cells in table.cells.items() if cells[column].best]
