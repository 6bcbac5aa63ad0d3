"""How large batches may be on a device."""

from functools import cache

import torch


@cache
def room(device: torch.device) -> int:
    """How many times a CPU's batch to take. A CPU is bound by its caches, and a GPU by its memory: one per GiB."""
    return 1 if device.type == "cpu" else max(1, torch.cuda.get_device_properties(device).total_memory >> 30)
