"""What a defense provides."""

from typing import ClassVar

from torch import Tensor

from harness.contracts.task import Targets, Task
from harness.graph import Dataset, Flips, Relation
from harness.settings import Settings


class Defense(Settings):
    """A `Detector` or a `Purifier`. A subclass declares its settings as fields."""


class Detector(Defense):
    """Scores targets. The harness flags those above a threshold that it sets on clean validation nodes."""

    ceiling: ClassVar[float] = float("inf")
    """The highest possible score. With a threshold there, the detector can never fire."""

    def suspicion(self, task: Task, targets: Targets, flips: Flips) -> Tensor:
        """How attacked each target looks on its edited graph. `task.model` is the victim."""
        raise NotImplementedError


class Purifier(Defense):
    """Drops edges, clean or added alike, before the victim sees the graph."""

    def keeps(self, dataset: Dataset, relation: Relation, head: Tensor, tail: Tensor) -> Tensor:
        """Which of these edges stay."""
        raise NotImplementedError
