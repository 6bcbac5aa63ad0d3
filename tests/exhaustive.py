"""Every set of one or two flips anywhere in a small graph. Run this file for the figure in docs/audit.md."""

from dataclasses import replace
from itertools import combinations, product

import torch
from graphs import fitted, flips_of, task_on, trained

from harness import registry
from harness.attacks.beam import Beam
from harness.contracts import margin
from harness.data.demo import generate
from harness.graph import Flips


def small_dataset(seed):
    """18 papers, 12 authors and 4 subjects, which make 288 pairs."""
    dataset = generate(papers=18, seed=seed)
    graph = dataset.graph
    edges = {r: torch.stack([h, t % 4 if r.tail == "subject" else t]) for r, (h, t) in graph.edges.items()}
    graph = replace(graph, counts={**graph.counts, "subject": 4}, edges=edges)
    return replace(dataset, graph=graph)


def all_sets(graph, budget):
    pairs = [
        (index, *ends)
        for index, r in enumerate(graph.schema.relations)
        for ends in product(range(graph.counts[r.head]), range(graph.counts[r.tail]))
    ]
    return Flips.from_lists([flips for size in range(1, budget + 1) for flips in combinations(pairs, size)])


def broken_by_beam_and_by_search(dataset, victim, budget, most_searched=3):
    """Only the targets that survive beam need searching. Of those, the `most_searched` nearest to falling are."""
    model, nodes = trained(registry.load("victim", victim), dataset, epochs=20), torch.arange(18)
    labels = model.clean[nodes].argmax(1)
    flips = flips_of(Beam(), fitted(Beam(), task_on(dataset, model, budget=budget)), nodes)
    margins, sets = margin(model.logits(nodes, flips), labels), all_sets(dataset.graph, budget)
    standing = [node for node in margins.argsort() if margins[node] >= 0][:most_searched]
    missed = sum((model.logits(node.expand(len(sets)), sets).argmax(1) != labels[node]).any() for node in standing)
    return int((margins < 0).sum()), int((margins < 0).sum() + missed)


if __name__ == "__main__":
    for budget in (1, 2):
        for victim in registry.names("victim"):
            if (victim, budget) == ("hagnn", 2):
                continue  # 42,000 exact scores for each target take too long
            counts = [broken_by_beam_and_by_search(small_dataset(seed), victim, budget, None) for seed in (1, 2, 3)]
            found, breakable = map(sum, zip(*counts, strict=True))
            print(f"budget {budget}, {victim}: beam breaks {found} of {breakable}", flush=True)
