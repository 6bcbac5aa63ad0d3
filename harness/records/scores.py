"""How per-target outcomes become scores."""

from typing import Any

import numpy as np


def hits(outcomes: Any) -> dict[str, Any]:
    """For each score, which of a cell's targets count towards it. A flagged one counts with its clean prediction."""
    before = np.asarray(outcomes["clean"] == outcomes["label"])
    after = np.where(outcomes["flagged"], before, outcomes["attacked"] == outcomes["label"])
    return {"clean_micro_f1": before, "micro_f1": after, "robust_accuracy": before & after}


def accuracies(outcomes: Any) -> dict[str, float]:
    """A cell's scores from its columns of outcomes."""
    count = len(outcomes["label"])
    return {"targets": count} | {name: 100 * right.sum() / count for name, right in hits(outcomes).items()}
