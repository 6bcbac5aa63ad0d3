"""The whole command on an empty cache, with one single-threaded worker and with two. It needs two idle cores."""

import subprocess
import sys

from harness.records import Records

COMMAND = [sys.executable, "-c", "import sys; from harness.cli import main; sys.exit(main())", "run", "demo"]
GRID = ["--seed=0,1,2", "--device=cpu", "--threads=1"]


def test_two_jobs(measure, tmp_path, monkeypatch):
    for jobs in 1, 2:
        monkeypatch.setenv("GHATTACK_CACHE", str(tmp_path / f"cache{jobs}"))
        command = [*COMMAND, *GRID, f"--jobs={jobs}", f"--out={tmp_path / str(jobs)}"]
        run = lambda command=command: subprocess.run(command, check=True, capture_output=True)  # noqa: E731
        measure("the demo grid", f"--jobs {jobs}", run, rounds=1, reference=jobs == 1, warm=False)
    assert Records.read(tmp_path / "1").flips.equals(Records.read(tmp_path / "2").flips)
