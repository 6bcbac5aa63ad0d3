"""CD-ATTACK (Li et al., 2020), with the margin loss in place of community hiding."""

from functools import partial

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness.contracts import Candidates, Learned, Targets, Task, margin
from harness.graph import Flips

from .encoding import Encoder, dot_scores, head_start
from .learning import Trained
from .per_relation import PerRelation

_SPAN = 25.0  # how far a score may lie below the best before its probability stops falling


class CDAttack(Trained, PerRelation):
    """A variational graph generator, trained by the score function on the model's answers to sampled flips.

    Flips are at the target. Additions and deletions have a decoder each, and compete for one budget.
    The encoder also reads the model's clean scores, and an entropy bonus replaces the perturbation loss.
    """

    needs = "scores"

    lr: PositiveFloat = 0.01
    width: PositiveInt = 32
    latent: PositiveInt = 16
    samples: int = Field(8, ge=2)
    """Sets of flips drawn for each training target. Each has the mean loss of the others as its baseline."""
    kappa: NonNegativeFloat = 5.0
    prior: NonNegativeFloat = 1e-3
    entropy: NonNegativeFloat = 0.3

    def fit_on(self, task: Task, relation: str) -> Learned:
        with torch.device("cpu"):
            generator = VariationalGenerator(task, relation, self.width, self.latent).to(task.graph.device)

        def loss(targets: Targets, done: float) -> Tensor:
            candidates = Candidates(task, targets, relation=relation)
            latent, divergence = generator()
            scores = decode(latent, candidates)
            drawn = torch.stack([draw(candidates, scores) for _ in range(self.samples)], dim=1)
            each = targets[torch.arange(len(targets), device=drawn.device).repeat_interleave(self.samples)]
            flips = Flips(candidates.flips(drawn.flatten(1)).triples.view(len(each), drawn.shape[2], 3))
            cw = margin(task.model.estimate(each.nodes, flips), each.labels).clamp(min=-self.kappa)
            cw = cw.view(len(targets), self.samples)
            log_p = log_probability(scores + candidates.barred, drawn)
            costs = cw / (cw.std(1, keepdim=True) + 0.01) + self.entropy * (1 - done) * log_p.detach()
            return score_function(costs, log_p) + self.prior * divergence

        perturb = partial(self.perturb_on, relation=relation)
        return self.train(task, generator, loss, lambda: generator()[0], perturb, clip=1.0)

    def perturb_on(self, task: Task, targets: Targets, relation: str) -> Flips:
        """The likeliest flips at the posterior's mean."""
        candidates = Candidates(task, targets, relation=relation)
        return candidates.flips(candidates.top(decode(task.learned, candidates)))


class VariationalGenerator(nn.Module):
    """Gives the latent vectors with the decoder's weights, and the posterior's divergence from N(0, I)."""

    def __init__(self, task: Task, relation: str, width: int, latent: int) -> None:
        super().__init__()
        self.encoder = Encoder(task, relation, width)
        self.posterior = nn.Linear(width, 2 * latent)
        nn.init.constant_(self.posterior.bias[latent:], -3.0)
        self.identity = nn.Parameter(0.01 * torch.randn(self.encoder.columns, latent))
        self.classes = nn.Parameter(0.3 * torch.randn(task.dataset.classes, latent))
        self.decoder = nn.Parameter(torch.tensor([[1.0], [-1.0]]).repeat(1, latent))
        self.deleting = head_start(self.encoder.columns)

    def forward(self) -> tuple[Learned, Tensor]:
        targets, columns = self.encoder()
        mean, log_sigma = self.posterior(torch.cat([targets, columns])).chunk(2, dim=1)
        sigma = log_sigma.clamp(-10, 2).exp()
        z = mean + sigma * torch.randn_like(sigma) if self.training else mean
        latent = {"targets": z[: len(targets)].clone(), "columns": z[len(targets) :] + self.identity}
        weights = {"classes": self.classes, "decoder": self.decoder, "deleting": self.deleting}
        return latent | weights, ((mean.square() + sigma.square() - 1) / 2 - log_sigma).sum(1).mean()


def decode(latent: Learned, candidates: Candidates) -> Tensor:
    """wᵀ(z_v ⊙ z_u), with one w for additions and one for deletions. z_v is shifted by the target's class."""
    targets = candidates.targets
    z = latent["targets"].index_select(0, targets.nodes) + latent["classes"].index_select(0, targets.labels)
    adding, deleting = z * latent["decoder"][:, None]
    scores = dot_scores(candidates, adding, deleting, latent["columns"])
    return scores + candidates.deletes * latent["deleting"]


def draw(candidates: Candidates, scores: Tensor) -> Tensor:
    """A budget of columns from softmax(scores) without replacement, by Gumbel noise."""
    return candidates.top(scores.detach() - torch.rand_like(scores).clamp_(min=1e-20).log_().neg_().log_())


def log_probability(scores: Tensor, drawn: Tensor) -> Tensor:
    """Of drawing each sequence of columns, [targets, samples, k], from softmax(scores) without replacement."""
    best = scores.detach().amax(1, keepdim=True).nan_to_num(neginf=0)
    weights = (scores - best).clamp(min=-_SPAN).double().exp()
    taken = weights.gather(1, drawn.clamp(min=0).flatten(1)).view(drawn.shape)
    left = weights.sum(1)[:, None, None] - (taken.cumsum(2) - taken)
    return ((taken / torch.maximum(left, taken)).log() * (drawn >= 0)).sum(2).to(scores.dtype)


def score_function(costs: Tensor, log_p: Tensor) -> Tensor:
    """A loss whose gradient is an unbiased estimate of the mean cost's, from [targets, samples] draws."""
    others = (costs.sum(1, keepdim=True) - costs) / (costs.shape[1] - 1)
    return ((costs - others) * log_p).mean()
