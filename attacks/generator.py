"""GHAttack's perturbation generator g_θ: Eq. 4 to 6."""

import math

import torch
from torch import Tensor, nn

from harness.contracts import Candidates, Learned, Victim
from harness.engine import View
from harness.engine.kernels import spmm
from harness.engine.layers import Per
from harness.graph import Channel, Flips, Graph

from .pairs import pair_scores


class Generator(nn.Module):
    """Its output is what Eq. 6 needs: M_0 z_R for every node under each relation, and M_1.

    None of that depends on the target, so a trained generator runs once for a whole graph.
    """

    def __init__(self, backbone: Victim, graph: Graph, width: int, heads: int, start: float | None) -> None:
        """`heads` is 2 for separate M_1 for additions and deletions. `start` is every flip's first probability."""
        super().__init__()
        self.graph, self.backbone = graph, backbone
        self.view = View.whole(graph, backbone.reach, dict.fromkeys(graph.counts))
        self.w_relation = Per(range(len(graph.edges)), lambda: _kaiming(width, width))
        self.w_0, self.m_0 = _kaiming(width, width), _kaiming(width, max(1, width // 2))
        self.m_1 = _kaiming(max(1, width // 2), heads)
        self.bias = 0.0 if start is None else math.log(start / (1 - start))

    def forward(self) -> Learned:
        z = self.backbone(self.view)  # Eq. 4
        own = {kind: x @ (self.w_0 @ self.m_0) for kind, x in z.items()}
        output = {"m_1": self.m_1, "bias": self.m_1.new_tensor(self.bias)}
        for channel, edges in self.graph.adjacency.items():  # Eq. 5, with M_0 applied first as it is narrower
            sent = z[channel.sender] @ (self.w_relation[channel.relation] @ self.m_0)
            output[_key(channel)] = (
                spmm(edges, None, sent) / edges.degree.clamp(min=1)[:, None] + own[channel.receiver]
            )
        return output


def flip_logits(output: Learned, candidates: Candidates, relu: bool) -> Tensor:
    """Eq. 6 before its sigmoid, for every candidate that is not barred."""
    schema, m_1 = candidates.task.graph.schema, output["m_1"]

    def score(flips: Flips, weights: Tensor) -> Tensor:
        logits = m_1.new_zeros(flips.used.shape)
        for channel in schema.channels:
            if not channel.reverse:
                here = flips.relation == channel.relation
                heads, tails = output[_key(channel)], output[_key(schema.mirror(channel))]
                hidden = heads.index_select(0, flips.head[here]) + tails.index_select(0, flips.tail[here])
                logits = logits.masked_scatter(here, (hidden.relu() if relu else hidden) @ weights)
        return logits

    parts = []
    for channel, centre in candidates.stars:
        near, far = output[_key(channel)].index_select(0, centre), output[_key(schema.mirror(channel))]
        parts.append(pair_scores(near, far, m_1[:, 0]) if relu else (near @ m_1[:, :1]) + far @ m_1[:, 0])
    logits = torch.cat([*parts, score(candidates.listed, m_1[:, -1])], dim=1)
    row, slot = (candidates.existing >= 0).nonzero(as_tuple=True)
    deletions = score(candidates.flips(candidates.existing), m_1[:, -1])
    return logits.index_put_((row, candidates.existing[row, slot]), deletions[row, slot]) + output["bias"]


def _key(channel: Channel) -> str:
    return f"embedding {channel.name}"


def _kaiming(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.kaiming_uniform_(torch.empty(outputs, inputs), a=math.sqrt(5)).T.contiguous())
