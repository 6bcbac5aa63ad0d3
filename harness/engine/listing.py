"""The edges that an edited hop reads one by one."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from harness.engine.edits import Changes
from harness.engine.rows import Rows, Table
from harness.graph.csr import Csr, locate


@dataclass(frozen=True, eq=False)
class Listing:
    """All edges of ordinary rows. For a hub's row, only those that are flipped or whose sender changed:
    its other edges are the same in every world, and are handled in bulk.

    `pattern` has a column per edge. `replaced` lists the (row, sender) pairs that the bulk must leave out.
    """

    pattern: Csr
    weight: Tensor
    sender: Tensor
    position: Tensor
    hubs: Tensor
    replaced: tuple[Tensor, Tensor]

    @classmethod
    def build(cls, clean: Csr, changes: Changes, receivers: Rows, senders: Rows, is_hub: Tensor) -> Listing:
        (ordinary,), (hubs,) = (~is_hub).nonzero(as_tuple=True), is_hub.nonzero(as_tuple=True)
        owner, sender = clean.entries(receivers.node[ordinary])
        row = ordinary[owner]
        if len(hubs) and len(senders):
            owner, changed = senders.by_world.entries(receivers.world[hubs])
            linked = clean.find(receivers.node[hubs[owner]], senders.node[changed]) >= 0
            row, sender = (
                torch.cat([row, hubs[owner[linked]]]),
                torch.cat([sender, senders.node[changed[linked]]]),
            )

        flip_row = receivers.find(changes.receiver, changes.world)
        (flip,) = (flip_row >= 0).nonzero(as_tuple=True)
        flip_row, flip_sender = flip_row[flip], changes.sender[flip]
        flipped = (flip_row * clean.width + flip_sender).sort().values
        (kept,) = (locate(flipped, row * clean.width + sender) < 0).nonzero(as_tuple=True)

        ones = changes.was.new_ones(len(kept))
        row, order = torch.cat([row[kept], flip_row]).sort(stable=True)
        sender = torch.cat([sender[kept], flip_sender])[order]
        weight = torch.cat([ones, changes.weight[flip]]).index_select(0, order)
        replaced = is_hub[row] & (torch.cat([ones, changes.was[flip]])[order] > 0)
        pattern = Csr.from_rows(row, torch.arange(len(row), device=row.device), (len(receivers), len(row)))
        position = senders.find(sender, receivers.world[row])
        return cls(pattern, weight, sender, position, hubs, (row[replaced], sender[replaced]))

    def read(self, table: Table) -> Tensor:
        """The sender's value for each edge."""
        return table.at(self.sender, self.position)
