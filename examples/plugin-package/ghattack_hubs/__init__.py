"""An attack that needs no gradients: it counts the training labels around each node."""

import torch

from harness.contracts import Attack, Candidates, Targets, Task
from harness.graph import Flips


class Hubs(Attack):
    """Joins the target to nodes with many training neighbours of another class, and cuts it from its own."""

    needs = "scores"

    def perturb(self, task: Task, targets: Targets) -> Flips:
        candidates, known = Candidates(task, targets), task.training
        scores = []
        for channel, _ in candidates.stars:
            owner, neighbour = task.graph.adjacency[channel].entries(known.nodes)
            votes = task.model.clean.new_zeros(task.dataset.classes, task.graph.counts[channel.sender])
            votes.index_put_((known.labels[owner], neighbour), votes.new_ones(()), accumulate=True)
            scores.append(votes.amax(0) - 2 * votes[targets.labels])
        ties = task.uniform(targets, candidates.width) / 2
        return candidates.flips(candidates.top(torch.cat(scores, dim=1) * (1 - 2 * candidates.deletes) + ties))
