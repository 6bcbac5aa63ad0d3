"""Trains the link predictor f_M of Algorithm 2, following the HGT link-prediction protocol of Lv et al. (2021)."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import registry
from harness.contracts import build_victim
from harness.engine import View
from harness.engine.layers import glorot
from harness.errors import NotApplicableError
from harness.graph import Graph, Relation
from harness.settings import Settings
from harness.training import minimise

ENCODER = "hgt"


class LinkSettings(Settings):
    """Training stops on the loss of the `held_out` edges. Without `features`, nodes are one-hot identities."""

    heads: PositiveInt = 4
    head_width: PositiveInt = 16
    layers: PositiveInt = 2
    dropout: float = Field(0.2, ge=0, lt=1)
    features: bool = False
    lr: PositiveFloat = 0.005
    epochs: PositiveInt = 300
    patience: PositiveInt = 20
    held_out: float = Field(0.1, gt=0, lt=1)


class LinkPredictor(nn.Module):
    """f(a, r, b) = sigmoid(h_aᵀ W_r h_b)."""

    def __init__(self, graph: Graph, settings: LinkSettings) -> None:
        super().__init__()
        kind, width = registry.load("victim", ENCODER), settings.heads * settings.head_width
        shape = settings.model_dump(include={"heads", "head_width", "layers", "dropout"})
        self.encoder = build_victim(kind, kind.Settings(**shape), graph, width)
        self.relations = graph.schema.relations
        with torch.device("cpu"):
            self.weight = glorot(len(self.relations), width, width)

    def forward(self, view: View) -> dict[str, Tensor]:
        """The factors of `LinkScores`."""
        h, factors = self.encoder(view), {}
        for index, (relation, weight) in enumerate(zip(self.relations, self.weight, strict=True)):
            weight = (weight + weight.T) / 2 if relation.symmetric else weight
            factors |= {f"head {index}": h[relation.head] @ weight, f"tail {index}": h[relation.tail]}
        return factors


def train_links(
    graph: Graph, settings: LinkSettings, progress: Callable[[float], None] = lambda done: None
) -> tuple[dict[str, Tensor], float]:
    """The factors on the whole graph, and the held-out loss of the epoch that they come from."""
    graph = graph if settings.features else replace(graph, features={})
    hidden = {relation: _held_out(pairs, settings.held_out) for relation, pairs in graph.edges.items()}
    seen = replace(
        graph, edges={relation: pairs[:, ~hidden[relation]] for relation, pairs in graph.edges.items()}
    )
    unseen = {relation: pairs[:, hidden[relation]] for relation, pairs in graph.edges.items()}
    if not any(mask.any() for mask in hidden.values()):
        raise NotApplicableError("the graph has too few edges to hold any out for the link predictor")
    predictor = LinkPredictor(graph, settings).to(graph.device)
    view = View.whole(seen, predictor.encoder.reach, dict.fromkeys(graph.counts))
    validation = _examples(graph, unseen)
    loss = minimise(
        predictor,
        torch.optim.AdamW(predictor.parameters(), settings.lr, fused=True),
        lambda _: _loss(predictor(view), _examples(graph, dict(seen.edges))),
        lambda: float(_loss(predictor(view), validation)),
        steps=settings.epochs,
        patience=settings.patience,
        progress=progress,
    )
    with torch.no_grad():
        return predictor(View.whole(graph, predictor.encoder.reach, dict.fromkeys(graph.counts))), loss


def _held_out(pairs: Tensor, share: float) -> Tensor:
    """Each head keeps one edge, chosen at random, and loses each further one with this chance."""
    order = (pairs[0] + torch.rand(pairs.shape[1], dtype=torch.float64, device=pairs.device)).argsort()
    further = pairs[0].diff(prepend=pairs[0, :1] - 1) == 0
    drawn = further & (torch.rand(len(further), device=pairs.device) < share)
    return torch.empty_like(drawn).index_put_((order,), drawn)


def _examples(graph: Graph, edges: dict[Relation, Tensor]) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Per relation: heads, their true tails, and a random tail for each."""
    return [
        (heads, tails, torch.randint_like(tails, graph.counts[r.tail])) for r, (heads, tails) in edges.items()
    ]


def _loss(factors: dict[str, Tensor], examples: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    losses = []
    for index, (heads, true, false) in enumerate(examples):
        near, far = factors[f"head {index}"].index_select(0, heads), factors[f"tail {index}"]
        losses += [
            F.softplus(sign * (near * far.index_select(0, tails)).sum(1))
            for sign, tails in ((-1, true), (1, false))
        ]
    return torch.cat(losses).mean()
