"""One round of messages along meta-paths. Rows of the meta-path graph exist only a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from harness.engine import kernels, walks
from harness.engine.attention import Softmax
from harness.engine.blocks import Dense, Sparse
from harness.engine.corrections import Corrector, Summary
from harness.engine.edits import Edits
from harness.engine.hop import Hop
from harness.engine.rows import Level, Table, Tape
from harness.engine.scores import Message
from harness.engine.sizing import block_rows
from harness.graph import Csr, MetaPath

Purifier = Callable[[Tensor, Tensor, Tensor], Tensor]
"""New edge weights from (edge weights, transit prior, dot product over all heads), each [rows, senders]."""

_SPARSE_BELOW = 0.03
_LISTED_ABOVE = 5_000  # possible senders: below this a dense block is cheap, however empty


class MetaPathHop(Hop):
    """With `fanout`, each row keeps a fixed sample of about that many neighbours, weighted to stand for all."""

    def __init__(self, edits: Edits, inputs: Level, outputs: Level, tape: Tape, fanout: int = 0) -> None:
        super().__init__(edits, inputs, outputs, tape)
        self._fanout = fanout
        self._samples: dict[tuple[tuple[MetaPath, ...], bool], Sparse] = {}

    def attend(
        self,
        paths: Sequence[MetaPath],
        message: Message,
        dropout: float = 0.0,
        *,
        loops: bool = False,
        uniform: float = 0.0,
        purify: Purifier | None = None,
    ) -> Tensor:
        """Σ_u α_vu value_u over the nodes that any of the paths reaches, each counted once.

        `loops` makes a node its own neighbour even without a round trip. `uniform` is the share of α
        that is a plain mean. `purify` picks the neighbours that enter the softmax, on a single path.
        """
        kind, (score, values) = paths[0][0].receiver, message
        tables = self.table(kind, score.sender), self.table(kind, values)
        summary = Summary.on(self.tape, score.receiver, values, uniform)

        def over(rows: Tensor, block: Dense | Sparse, terms: Tensor, offers: Tensor) -> Tensor:
            some = Message(score._replace(receiver=score.receiver.index_select(0, rows), sender=terms), offers)
            if purify and isinstance(block, _Listed):
                block = block.purified(purify, some.score.receiver, terms)
            elif purify:
                assert block.weights is not None
                prior = self._columns(kind, rows, walks.transit(self.edits, paths[0], *self._at(kind, rows)))
                similarity = (terms.flatten(1) @ some.score.receiver.flatten(1).T).T
                block = Dense(purify(block.weights, prior, similarity))
            block = _thinned(block)
            softmax = Softmax.over_all(block, some, dropout)
            attended, mean = softmax.result(), _mean(block, offers) if uniform else None
            if summary and self.tape.is_recording:
                summary.fill(rows, softmax, mean, block)
            return attended if mean is None else attended.lerp(mean, uniform)

        if summary and self.tape.is_replaying:
            node, touched = self.outputs[kind].node, any(self.edits.touches(c) for path in paths for c in path)
            if not (touched or len(values)) and summary.holds_for(node, score.receiver):
                return summary.result(node, uniform)
            if self.edits.is_whole and not (purify or self._rows_to_list(paths)):
                begun = Corrector(self.edits, paths, loops, uniform, summary).attend(self.outputs[kind], score, *tables)
                return self._by_blocks(paths, loops, tables, over, begun=begun)
        return self._by_blocks(paths, loops, tables, over, sample=purify is None)

    def mean(self, paths: Sequence[MetaPath], x: Tensor, *, loops: bool = False) -> Tensor:
        """The mean of `x` over the same neighbours."""
        tables = [self.table(paths[0][0].receiver, x)]
        return self._by_blocks(paths, loops, tables, lambda _, block, offers: _mean(block, offers), sample=True)

    def _by_blocks(
        self,
        paths: Sequence[MetaPath],
        loops: bool,
        tables: Sequence[Table],
        over: Callable[..., Tensor],
        sample: bool = False,
        begun: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """Call `over(rows, block, *senders' tensors)` for blocks of rows, and put the results in row order.

        `begun` is a result that is partly filled, and the rows that it lacks.
        """
        kind = paths[0][0].receiver
        order = self.outputs[kind].by_world.col
        if sample and self._fanout:
            return over(order, self._sample(tuple(paths), loops), *(table.fresh for table in tables))
        # Filled in place: small results kept between large blocks would fragment the heap by gigabytes.
        offered = tables[-1].fresh
        result, order = begun or (offered.new_zeros(len(order), *offered.shape[1:]), order)
        if step := self._rows_to_list(paths):
            for rows in order.split(step):
                block, node, position = self._listed(paths, loops, rows)
                result.index_copy_(0, rows, over(rows, block, *(table.at(node, position) for table in tables)))
            return result
        for rows, weights in self._blocks(paths, loops, order, heads=offered.shape[1:-1].numel()):
            senders = (self._senders(kind, rows, table) for table in tables)
            result.index_copy_(0, rows, over(rows, Dense(weights), *senders))
        return result

    def _blocks(
        self, paths: Sequence[MetaPath], loops: bool, order: Tensor, heads: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        kind = paths[0][0].receiver
        for rows in order.split(walks.walkers_at_once(self.edits.graph, kind, heads)) if len(order) else ():
            yield rows, self._columns(kind, rows, walks.reachability(self.edits, paths, *self._at(kind, rows), loops))

    def _rows_to_list(self, paths: Sequence[MetaPath]) -> int:
        """How many rows' neighbours to list at once, or 0 if dense blocks are needed or cheaper."""
        graph = self.edits.graph
        senders = graph.counts[paths[0][0].receiver]
        if senders <= _LISTED_ABOVE or not self.edits.is_whole:
            return 0
        heard = sum(graph.mean_walks(path) for path in paths)
        return block_rows(8 * int(heard), graph.device) if heard < _SPARSE_BELOW * senders else 0

    def _listed(self, paths: Sequence[MetaPath], loops: bool, rows: Tensor) -> tuple[_Listed, Tensor, Tensor]:
        """A block over just the senders that these rows hear, with each sender's node and input row."""
        kind = paths[0][0].receiver
        (node, world), inputs, count = self._at(kind, rows), self.inputs[kind], self.edits.graph.counts[kind]
        found = [walks.listed(self.edits, path, node, world) for path in paths]
        if loops:
            found.append((torch.arange(len(rows), device=node.device), node, found[0][2].new_zeros(len(rows))))
        row, sender, chance = map(torch.cat, zip(*found, strict=True))
        pairs, pair = (row * count + sender).unique(return_inverse=True)
        row, sender, prior = pairs // count, pairs % count, chance.new_zeros(len(pairs)).index_add_(0, pair, chance)
        # Worlds share a sender unless they change it.
        position = inputs.find(sender, world[row])
        senders, column = torch.where(position < 0, sender, count + position).unique(return_inverse=True)
        node, position = (x.new_empty(len(senders)).index_copy_(0, column, x) for x in (sender, position))
        pattern = Csr.from_rows(row, column, (len(rows), len(senders)), prior)
        return _Listed(pattern, torch.ones_like(prior)), node, position

    def _sample(self, paths: tuple[MetaPath, ...], loops: bool) -> Sparse:
        if (paths, loops) not in self._samples:
            kind, entries = paths[0][0].receiver, []
            for rows, weights in self._blocks(paths, loops, self.outputs[kind].by_world.col, heads=1):
                chance = (self._fanout / weights.sum(1)).clamp(max=1)
                itself = self.inputs[kind].find(*self._at(kind, rows))[:, None]
                drawn = torch.rand_like(weights).lt_(chance[:, None]).scatter_(1, itself, 1.0)
                row, col = (drawn * weights).nonzero(as_tuple=True)
                entries.append((rows[row], col, torch.where(col == itself[row, 0], 1.0, 1 / chance[row])))
            row, col, weight = map(torch.cat, zip(*entries, strict=True))
            shape = len(self.outputs[kind]), len(self.inputs[kind])
            self._samples[paths, loops] = Sparse(Csr.from_rows(row, col, shape), weight)
        return self._samples[paths, loops]

    def _at(self, kind: str, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.outputs[kind].node[rows], self.outputs[kind].world[rows]

    def _changed(self, kind: str, rows: Tensor) -> tuple[Tensor, bool]:
        """The input rows of the worlds that a block touches, and whether those are several worlds."""
        worlds = self.outputs[kind].world[rows].unique_consecutive()
        changed = self.inputs[kind].by_world.entries(worlds)[1]
        return changed, len(worlds) > 1 and len(changed) > 0

    def _senders(self, kind: str, rows: Tensor, table: Table) -> Tensor:
        """A block's senders: every node. Several worlds disagree on the changed ones, so those are appended."""
        if table.recorded is None:
            return table.fresh
        changed, several = self._changed(kind, rows)
        fresh = table.fresh.index_select(0, changed)
        if several:
            return torch.cat([table.recorded, fresh])
        return table.recorded.index_copy(0, table.rows.node[changed], fresh) if len(changed) else table.recorded

    def _columns(self, kind: str, rows: Tensor, by_node: Tensor) -> Tensor:
        """From [nodes, rows] to [rows, senders], to match `_senders`."""
        inputs = self.inputs[kind]
        if not self.tape.is_replaying:
            return (by_node if len(inputs) == len(by_node) else by_node.index_select(0, inputs.node)).T
        changed, several = self._changed(kind, rows)
        if not several:
            return by_node.T
        node = inputs.node[changed]
        moved = by_node.index_select(0, node) * (inputs.world[changed, None] == self.outputs[kind].world[rows])
        return torch.cat([by_node.index_add(0, node, moved, alpha=-1), moved]).T


class _Listed(Sparse):
    """Its pattern's values are the transit prior."""

    def purified(self, purify: Purifier, receivers: Tensor, senders: Tensor) -> Sparse:
        """The purifier sees each row's neighbours side by side, and zeros after them."""
        pattern, row = self.pattern, self.pattern.row
        slot = torch.arange(len(row), device=row.device) - pattern.ptr[row]
        similarity = self.pair(receivers.detach().flatten(1)[None], senders.detach().flatten(1)[None])[0]
        assert self.weights is not None and pattern.values is not None
        padded = similarity.new_zeros(pattern.height, int(pattern.degree.max()) + 1)
        weights = purify(*(padded.index_put((row, slot), x) for x in (self.weights, pattern.values, similarity)))
        (kept,) = weights[row, slot].nonzero(as_tuple=True)
        shape = pattern.height, pattern.width
        return Sparse(Csr.from_rows(row[kept], pattern.col[kept], shape), weights[row[kept], slot[kept]])


def _thinned(block: Dense | Sparse) -> Dense | Sparse:
    """A mostly empty block as a sparse one, unless its absent edges need gradients."""
    weights = block.weights
    if isinstance(block, Sparse) or weights is None:
        return block
    if weights.requires_grad or weights.sum() > _SPARSE_BELOW * weights.numel():
        return Dense(weights.contiguous())  # as its gradients will be
    sender, row = weights.T.nonzero(as_tuple=True)
    row, order = row.sort(stable=True)
    sender = sender[order]
    return Sparse(Csr.from_rows(row, sender, (weights.shape[0], weights.shape[1])), weights[row, sender])


def _mean(block: Dense | Sparse, values: Tensor) -> Tensor:
    weights, flat = block.weights, values.flatten(1)
    assert weights is not None
    total = kernels.spmm(block.pattern, weights, flat) if isinstance(block, Sparse) else weights @ flat
    return (total / block.total(weights[None]).T.clamp(min=1)).view(-1, *values.shape[1:])
