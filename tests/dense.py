"""A typed graph as dense receiver × sender matrices over all nodes, built from its edge lists alone."""

from functools import reduce

import torch


class DenseGraph:
    """`a` is [channels, nodes, nodes], in the order of `channels`. `rows` has each type's slice of nodes."""

    def __init__(self, graph):
        self.graph, self.channels, self.rows, self.size = graph, graph.schema.channels, {}, 0
        for kind, count in graph.counts.items():
            self.rows[kind], self.size = slice(self.size, self.size + count), self.size + count
        self.eye, self.named = torch.eye(self.size, dtype=torch.float64), {}
        for relation, (heads, tails) in graph.edges.items():
            a = torch.zeros_like(self.eye)
            a[self.rows[relation.head], self.rows[relation.tail]][heads, tails] = 1
            name = relation.name
            self.named |= {name: a + a.T} if relation.symmetric else {name: a, f"~{name}": a.T}
        self.a = torch.stack([self.named[channel.name] for channel in self.channels])
        self.with_loops = torch.cat([self.a, self.eye[None]])
        self.papers = self.rows["paper"]

    def features(self, kind):
        given = self.graph.features.get(kind)
        return (torch.eye(self.graph.counts[kind]) if given is None else given.to_dense()).double()

    def project(self, maps):
        """Every node's features through its type's affine map."""
        return torch.cat([self.features(kind) @ maps[kind].weight + maps[kind].bias for kind in self.rows])

    def split(self, h):
        return {kind: h[rows] for kind, rows in self.rows.items()}

    def steps(self, path):
        return [self.named[name] for name in self.graph.metapaths[path]]

    def chain(self, matrices):
        """The papers × papers block of a product."""
        return reduce(torch.matmul, matrices)[self.papers, self.papers]
