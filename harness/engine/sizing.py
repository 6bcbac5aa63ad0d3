"""How large batches may be on a device."""

from functools import cache

import torch

_CACHED_PAIRS = 1 << 19  # dense blocks of this many scores stay in a CPU's cache


@cache
def room(device: torch.device) -> int:
    """How many times a CPU's batch to take. A CPU is bound by its caches, and a GPU by its memory: one per GiB."""
    return 1 if device.type == "cpu" else max(1, torch.cuda.get_device_properties(device).total_memory >> 30)


def block_rows(pairs_per_row: int, device: torch.device, least: int = 8) -> int:
    """How many rows of a dense block to work on at once."""
    return max(least, _CACHED_PAIRS * room(device) // max(pairs_per_row, 1))
