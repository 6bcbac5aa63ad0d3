"""Benchmarks run on one thread, and end with a table of times per target and ratios within the run."""

from functools import lru_cache

import pytest
import torch
from tabulate import tabulate

from harness import data
from harness.graph import Flips
from harness.runner.grid import load_grid
from harness.runner.resolving import cells_of
from harness.runner.workshop import Workshop

ROWS = []


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture
def measure(benchmark):
    """Times `work`, which handles `targets` targets. A ratio is the group's reference time over this one."""

    def measure(group, name, work, *, targets=1, rounds=5, reference=False, warm=True):
        benchmark.group = group
        result = benchmark.pedantic(work, rounds=rounds, warmup_rounds=int(warm))
        ROWS.append((group, name, 1e3 * benchmark.stats["median"] / targets, reference))
        return result

    return measure


@pytest.fixture(scope="session")
def bench():
    """The cpu preset's workshop for a data set and victim, with the cell of an attack."""

    @lru_cache(maxsize=1)
    def workshop(dataset, victim):
        return Workshop(load_grid("cpu", {"targets": 1000}), data.load(dataset), 0, lambda title: lambda done: None)

    def bench(dataset, victim, attack="hsa"):
        changes = {"datasets": [dataset], "victims": [victim], "attacks": [attack], "settings": ["white-box"]}
        return workshop(dataset, victim), cells_of(load_grid("cpu", changes))[-1]

    return bench


@pytest.fixture(scope="session")
def scoring():
    """What scoring is timed on: the flips that hsa really makes, which favour hubs, the costly case."""

    def scoring(workshop, cell, count):
        task = workshop.task(cell)
        targets = task.targets(workshop.nodes[:count])
        flips = Flips.stack([cell.attack.settings.perturb(task, some) for some in targets.batches(task.batch_size)])
        return lambda: task.model.logits(targets.nodes, flips)

    return scoring


def pytest_terminal_summary(terminalreporter):
    references = {group: time for group, _, time, reference in ROWS if reference}
    rows = [
        (group, name, f"{time:.4g}", "" if reference or group not in references else f"{references[group] / time:,.1f}")
        for group, name, time, reference in ROWS
    ]
    terminalreporter.write_line(tabulate(rows, ["benchmark", "what", "ms", "times faster"], disable_numparse=True))
