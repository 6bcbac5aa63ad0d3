"""DBLP in HGB's tab-separated format, with our two tasks on it."""

from collections.abc import Iterable
from dataclasses import replace
from io import BufferedReader
from itertools import groupby
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from harness.data.relations import between, local_edges, round_trips
from harness.data.splits import split_per_class
from harness.graph import Csr, Dataset, Graph, Relation

TYPES = "author", "paper", "term", "conference"
AREAS = 4
FOLDS = 5
TRAIN_PER_CLASS, VAL_PER_CLASS = 200, 100

# HGB's link type for each relation, and for its reverse.
_LINK_TYPES = {
    between("paper", "author"): (3, 0),
    between("paper", "term"): (1, 4),
    between("paper", "conference"): (2, 5),
}
_AUTHOR_METAPATHS = {
    "APA": ["~paper-author", "paper-author"],
    "APCPA": ["~paper-author", "paper-conference", "~paper-conference", "paper-author"],
    "APTPA": ["~paper-author", "paper-term", "~paper-term", "paper-author"],
}


def read_authors(path: Path) -> Dataset:
    with ZipFile(path) as archive:
        counts, features = _read_nodes(archive)
        graph = Graph(counts, _read_links(archive, counts), features, _AUTHOR_METAPATHS)
        labels = _read_labels(archive, counts["author"])
    return _task("author", graph, labels)


def read_papers(path: Path) -> Dataset:
    authors = read_authors(path)
    graph = replace(authors.graph, metapaths=round_trips("paper", "author", "conference", "term"))
    return _task("paper", graph, _classify(graph.features["paper"], _venue_areas(graph, authors.labels)))


def _task(target: str, graph: Graph, labels: Tensor) -> Dataset:
    split = split_per_class(labels, TRAIN_PER_CLASS, VAL_PER_CLASS)
    return Dataset(f"dblp-{target}", graph, target, AREAS, labels, *split)


def _venue_areas(graph: Graph, author_areas: Tensor) -> Tensor:
    """For each paper, the majority area over the paper–author edges of its conference."""
    paper, author = graph.edges[between("paper", "author")]
    _, venue = graph.edges[between("paper", "conference")]  # one a paper, in paper order
    votes = torch.zeros(graph.counts["conference"], AREAS)
    votes.index_put_((venue[paper], author_areas[author]), torch.ones(len(paper)), accumulate=True)
    return votes.argmax(1)[venue]


def _classify(words: Csr, venue_areas: Tensor) -> Tensor:
    """Out-of-fold naive Bayes predictions. The venue's area itself would leak through the conference edge."""
    # Imported here: it takes longer than parsing, and the author task does without it.
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.naive_bayes import MultinomialNB

    assert words.values is not None
    parts = words.values.double().numpy(), words.col.numpy(), words.ptr.numpy()
    matrix = sparse.csr_matrix(parts, shape=(words.height, words.width))
    folds = PredefinedSplit(np.arange(words.height) % FOLDS)
    return torch.from_numpy(cross_val_predict(MultinomialNB(), matrix, venue_areas.numpy(), cv=folds)).long()


def _rows(archive: ZipFile, name: str) -> Iterable[list[bytes]]:
    with BufferedReader(archive.open(f"DBLP/{name}"), 1 << 20) as lines:  # type: ignore[type-var]
        yield from (line.rstrip(b"\r\n").split(b"\t") for line in lines)


def _read_nodes(archive: ZipFile) -> tuple[dict[str, int], dict[str, Csr]]:
    """Rows are (id, name, type, features) in id order. Streamed, as the dense text is over 100 MB."""
    counts, features = {}, {}
    for kind, rows in groupby(_rows(archive, "node.dat"), key=lambda row: TYPES[int(row[2])]):
        if kind == "conference":
            counts[kind] = len(list(rows))
        else:
            features[kind] = _sparse_rows(_numbers(row[3]) for row in rows)
            counts[kind] = features[kind].height
    return counts, features


def _numbers(text: bytes) -> np.ndarray:
    """Comma-separated numbers. Most rows are single digits, which can be read from the bytes at once."""
    digits = text[::2]
    if digits.isdigit() and text[1::2] == b"," * (len(digits) - 1):
        return np.frombuffer(digits, np.uint8) - ord("0")
    return np.array(text.split(b","), dtype=np.float32)


def _sparse_rows(rows: Iterable[np.ndarray]) -> Csr:
    columns, values, width = [], [], 0
    for row in rows:
        columns.append(np.flatnonzero(row != 0))
        values.append(row[columns[-1]])
        width = len(row)
    ptr = np.cumsum([0, *map(len, columns)])
    matrix = sparse.csr_array((np.concatenate(values), np.concatenate(columns), ptr), (len(columns), width))
    return Csr.from_scipy(matrix)


def _read_links(archive: ZipFile, counts: dict[str, int]) -> dict[Relation, Tensor]:
    with archive.open("DBLP/link.dat") as lines:
        links = np.loadtxt(lines, dtype=np.int64, usecols=(0, 1, 2)).T
    pairs, types = links[:2], links[2]
    return {
        relation: local_edges(relation, pairs[:, types == forward], pairs[:, types == reverse], counts)
        for relation, (forward, reverse) in _LINK_TYPES.items()
    }


def _read_labels(archive: ZipFile, authors: int) -> Tensor:
    """HGB's training and test labels together, since we draw our own split."""
    rows = [*_rows(archive, "label.dat"), *_rows(archive, "label.dat.test")]
    author, area = torch.tensor([(int(row[0]), int(row[3])) for row in rows]).T
    return torch.full((authors,), -1).index_copy(0, author, area)
