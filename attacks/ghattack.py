"""GHAttack, the generative heterogeneous attack (Zhu et al.): Algorithms 1 and 2."""

import math
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from harness import registry
from harness.contracts import Candidates, Learned, Targets, Task, build_victim, margin
from harness.graph import Flips

from .generator import Generator, flip_logits
from .learning import Trained
from .nearby import distant_edges

_AS_PRINTED = {
    "relu": False,
    "low_start": False,
    "split_output": False,
    "train_filtered": False,
    "budgeting": "growing",
    "clip": None,
}


class GHAttack(Trained):
    """A generator, trained against the model, that picks a target's flips in one pass."""

    # The paper's symbols. ε is clipped to the model's reach, beyond which no edge matters.
    kappa: NonNegativeFloat = 5.0
    epsilon: NonNegativeInt = 1
    beta: float = Field(1.0, ge=0, le=1)
    delta: float = Field(0.8, ge=0, lt=1)
    width: PositiveInt = 64
    backbone: str = "hgt"
    backbone_settings: dict[str, Any] = {"layers": 1, "heads": 1, "head_width": 64, "dropout": 0.0}  # noqa: RUF012
    stages: PositiveInt = 4
    """How many times τ and λ change; the paper's schedule has a stage per 1,000 steps."""

    # Departures, without which the generator does not learn. docs/departures.md has the effect of each.
    relu: bool = True
    low_start: bool = True
    split_output: bool = True
    train_filtered: bool = True
    budgeting: Literal["growing", "constant", "shift"] = "shift"
    penalty: PositiveFloat = 0.3
    entropy: NonNegativeFloat = 0.0
    clip: PositiveFloat | None = 1.0
    real_flips: PositiveInt = 16
    """The largest soft flips of a target are applied to the model. The others only receive gradients."""

    @property
    def note(self) -> str:
        changed = [name for name, printed in _AS_PRINTED.items() if getattr(self, name) != printed]
        return f"modified so that it trains ({', '.join(changed)})" if changed else ""

    @property
    def uses_links(self) -> bool:
        return self.delta > 0

    @property
    def uses_victims(self) -> tuple[str, ...]:
        return (self.backbone,)

    def fit(self, task: Task) -> Learned:
        return self.fit_on(task, None)

    def perturb(self, task: Task, targets: Targets) -> Flips:
        return self.perturb_on(task, targets, None)

    def fit_on(self, task: Task, relation: str | None) -> Learned:
        """Algorithm 1."""
        generator = self._generator(task)

        def loss(targets: Targets, done: float) -> Tensor:
            """Eq. 11."""
            stage = min(int(done * self.stages), self.stages - 1)
            candidates = self._candidates(task, targets, relation, self.delta * self.train_filtered)
            logits = flip_logits(generator(), candidates, self.relu) + self._sampled_out(
                candidates, torch.rand_like
            )
            soft = self._soft_flips(
                logits + candidates.barred, targets, tau=max(0.01, math.exp(-stage))
            )  # Eq. 12
            attacked = candidates.logits(soft, candidates.top(soft, self.real_flips))
            cw = margin(attacked, targets.labels).clamp(min=-self.kappa)  # Eq. 8
            penalty = {"growing": 10.0**stage, "constant": self.penalty, "shift": 0.0}[self.budgeting]
            total = (cw + penalty * (soft.sum(1) - targets.budgets).relu()).mean()
            if self.entropy:
                p = (logits + candidates.barred).clamp(min=-1e4).log_softmax(1)
                total = total + self.entropy * (1 - done) * (p.exp() * p).sum(1).mean()
            return total

        return self.train(
            task, generator, loss, generator, partial(self.perturb_on, relation=relation), self.clip
        )

    def perturb_on(self, task: Task, targets: Targets, relation: str | None) -> Flips:
        """Algorithm 2: the likeliest candidates, skipping additions that the link predictor finds implausible."""
        candidates = self._candidates(task, targets, relation, self.delta)
        logits = flip_logits(task.learned, candidates, self.relu)
        logits += self._sampled_out(candidates, lambda like: task.uniform(targets, like.shape[1]))
        return candidates.flips(candidates.top(logits))

    def _generator(self, task: Task) -> Generator:
        kind = registry.load("victim", self.backbone)
        backbone = build_victim(kind, kind.Settings(**self.backbone_settings), task.graph, self.width)
        start = min(0.5, task.training.budget / sum(task.graph.counts.values())) if self.low_start else None
        with torch.device("cpu"):
            generator = Generator(backbone, task.graph, self.width, 1 + self.split_output, start)
        return generator.to(task.graph.device)

    def _candidates(self, task: Task, targets: Targets, relation: str | None, delta: float) -> Candidates:
        """Strategy 1 gives the deletions within ε hops, and Strategy 2 the additions at the target."""
        hops = min(self.epsilon, task.model.reach.radius(task.graph.schema))
        listed = distant_edges(task, targets, hops) if hops else None
        return Candidates(task, targets, relation=relation, delta=delta, listed=listed)

    def _sampled_out(self, candidates: Candidates, uniform: Any) -> Tensor | float:
        """-inf for the additions outside Strategy 2's sample of β, and for all deletions if ε = 0."""
        if self.beta == 1 and self.epsilon:
            return 0.0
        kept = torch.where(candidates.deletes > 0, self.epsilon > 0, uniform(candidates.barred) < self.beta)
        return kept.to(candidates.barred.dtype).log()

    def _soft_flips(self, logits: Tensor, targets: Targets, tau: float) -> Tensor:
        """Eq. 10. Under `shift`, a target's logits first move together until its flips sum to the budget."""
        noisy = (logits.clamp(min=-1e4) + torch.rand_like(logits).logit_(1e-7)) / tau
        if self.budgeting == "shift":
            noisy = noisy + _shift(noisy, targets.budgets)
        return noisy.clamp(min=-40).sigmoid()


def _shift(logits: Tensor, budgets: Tensor) -> Tensor:
    """The c with Σ sigmoid(logits + c) = budget, by bisection, with its gradient by implicit differentiation."""
    with torch.no_grad():
        ranked = logits.topk(min(int(budgets.max()) + 1, logits.shape[1]), dim=1).values
        cut = ranked.gather(1, (budgets[:, None] - 1).clamp(0, ranked.shape[1] - 1))
        low, high = -cut - 12, -cut + 12
        for _ in range(10):
            shift = (low + high) / 2
            soft = (logits + shift).clamp_(min=-40).sigmoid_()
            over = soft.sum(1, keepdim=True) > budgets[:, None]
            low, high = torch.where(over, low, shift), torch.where(over, shift, high)
        slopes = soft * (1 - soft)
        shares = slopes / slopes.sum(1, keepdim=True).clamp(min=1e-9)
    return shift - (shares * (logits - logits.detach())).sum(1, keepdim=True)
