"""A synthetic academic graph on which a paper's neighbours say more about its area than its words do."""

import numpy as np
import torch
from numpy.random import RandomState

from harness.data.relations import between, round_trips
from harness.data.splits import split_per_class
from harness.errors import InputError
from harness.graph import Csr, Dataset, Graph

AREAS = 3
SUBJECTS = 12
VOCABULARY = 150
WORDS_PER_NODE = 12
MOST_AUTHORS = 10

# How many times likelier a node is to pick a word, author or subject of its own area than one of another.
WORD_AFFINITY = 2.2
AUTHOR_AFFINITY = 12.0
SUBJECT_AFFINITY = 4.0


def generate(papers: int = 600, seed: int = 0) -> Dataset:
    """A quarter of the papers are for training and a sixth for validation. Authors grow with the papers."""
    if papers < 6 * AREAS:
        raise InputError(f"the demo graph needs at least {6 * AREAS} papers to fill its splits, not {papers}")
    random = RandomState(seed)  # numpy keeps this generator's stream the same in every release
    counts = {"paper": papers, "author": papers * 2 // 3, "subject": SUBJECTS}
    area = {kind: random.permutation(count) % AREAS for kind, count in counts.items()}

    team_sizes = random.geometric(0.3, papers).clip(max=MOST_AUTHORS)
    productivity = 1 / (3 + np.arange(counts["author"])) ** 0.7
    edges = {
        between("paper", "author"): choose(
            random, area["paper"], team_sizes, area["author"], AUTHOR_AFFINITY, productivity
        ),
        between("paper", "subject"): choose(random, area["paper"], 1, area["subject"], SUBJECT_AFFINITY),
    }
    features = {kind: bags_of_words(random, area[kind]) for kind in ("paper", "author")}
    graph = Graph(counts, edges, features, round_trips("paper", "author", "subject"))

    labels = torch.from_numpy(area["paper"]).long()
    split = split_per_class(labels, papers // (4 * AREAS), papers // (6 * AREAS), seed)
    return Dataset("demo", graph, "paper", AREAS, labels, *split, caveat="synthetic")


def bags_of_words(
    random: RandomState, areas: np.ndarray, words: int = WORDS_PER_NODE, vocabulary: int = VOCABULARY
) -> Csr:
    node, word = choose(random, areas, words, np.arange(vocabulary) % AREAS, WORD_AFFINITY)
    pattern = Csr.from_pairs(node, word, (len(areas), vocabulary))
    return Csr(pattern.ptr, pattern.col, vocabulary, torch.ones(len(pattern.col), dtype=torch.float32))


def choose(
    random: RandomState,
    chooser_areas: np.ndarray,
    draws: np.ndarray | int,
    option_areas: np.ndarray,
    affinity: float,
    popularity: np.ndarray | float = 1.0,
) -> torch.Tensor:
    """(chooser, option) pairs, [2, draws in all]. Drawn with replacement, so a few repeat."""
    chooser = np.arange(len(chooser_areas)).repeat(draws)
    chosen = np.empty_like(chooser)
    for area in range(AREAS):
        here = chooser_areas[chooser] == area
        weights = popularity * np.where(option_areas == area, affinity, 1.0)
        chosen[here] = random.choice(len(weights), here.sum(), p=weights / weights.sum())
    return torch.from_numpy(np.stack([chooser, chosen])).long()
