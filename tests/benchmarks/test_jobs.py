"""The whole command on an empty cache, with one single-threaded worker and with two. It needs two idle cores."""

import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-c", "import sys; from harness.cli import main; sys.exit(main())", "run", "demo"]
GRID = ["--seed=0,1,2", "--device=cpu", "--threads=1"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_jobs(jobs, measure, tmp_path, monkeypatch):
    monkeypatch.setenv("GHATTACK_CACHE", str(tmp_path / "cache"))
    command = [*COMMAND, *GRID, f"--jobs={jobs}", f"--out={tmp_path / 'run'}"]
    run = lambda: subprocess.run(command, check=True, capture_output=True)  # noqa: E731
    measure("the demo grid", f"--jobs {jobs}", run, rounds=1, reference=jobs == 1, warm=False)
