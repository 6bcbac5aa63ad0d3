"""Every loader, and every command both from a shell and from Python, on the records of one small run per data set."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import harness
import harness.report
from harness import data
from harness.tables import render, tables

pytestmark = pytest.mark.real_data
DATASETS = ["demo", "acm", "dblp-paper", "freebase-movies"]
GRID = {"victim": "rgcn,gtn", "attack": "random,hsa", "setting": "white-box,transfer,defense"}
COMMAND = Path(sys.executable).with_name("ghattack")


def commands(dataset, folder):
    """By name, the arguments and the same call in Python."""
    options, copy = [f"--{name}={value}" for name, value in GRID.items()], folder.with_name("copy")
    return {
        "cached run": (
            ["run", "--dataset", dataset, *options, "--out", folder],
            lambda: harness.run(dataset=dataset, **GRID, out=folder),
        ),
        "tables": (["tables", folder, "--all"], lambda: render(tables(folder, everything=True))),
        "report": (["report", folder], lambda: harness.report.write(folder)),
        "verify": (["verify", folder, "--targets", "5"], lambda: harness.verify(folder, targets=5)),
        "check": (["check", folder, "--reuse"], lambda: harness.check(folder, reuse=True)),
        "export": (["export", folder, copy], lambda: harness.export(folder, copy)),
        "data info": (["data", "info", dataset], lambda: data.info(dataset)),
        "list": (["list"], harness.available),
    }


@pytest.fixture(scope="module", params=DATASETS)
def finished(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands") / "run"
    harness.run(dataset=request.param, **GRID, out=folder)
    return request.param, folder


@pytest.mark.parametrize("side", ["shell", "python"])
@pytest.mark.parametrize("name", commands("", Path("run")))
def test_command(finished, name, side, measure):
    arguments, call = commands(*finished)[name]
    shell = lambda: subprocess.run([COMMAND, *arguments], check=True, capture_output=True)  # noqa: E731
    measure(f"{name} on {finished[0]}", side, shell if side == "shell" else call, rounds=1, warm=False)


@pytest.mark.parametrize("source", ["upstream files", "cache"])
@pytest.mark.parametrize("dataset", [*DATASETS, "imdb", "dblp-author"])
def test_loading(dataset, source, measure, tmp_path, monkeypatch):
    monkeypatch.setenv("GHATTACK_CACHE", str(tmp_path))

    def load():
        if source != "cache":
            shutil.rmtree(tmp_path / "graphs", ignore_errors=True)
        data.load(dataset)

    measure(f"load {dataset}", f"from {source}", load, rounds=1)
