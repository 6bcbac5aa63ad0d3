"""The examples in the docs run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.runner.grid import load_grid
from harness.runner.resolving import cells_of

DOCS = Path(__file__).parent.parent / "docs"


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_example_attack_does_harm(tmp_path):
    check = "assert results.robust_accuracy[1] < results.robust_accuracy[0] - 40, results.status"
    (tmp_path / "example.py").write_text(example("plugins.md", "python") + check)
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


def test_the_example_grid_is_valid(tmp_path):
    (tmp_path / "grid.toml").write_text(example("grids.md", "toml"))
    assert len(cells_of(load_grid(tmp_path / "grid.toml"))) == 2 * 3 * 2 * (1 + 3 * 3)


def test_the_ablation_grid_ends_at_ghattack_as_printed():
    cells = cells_of(load_grid(DOCS.parent / "studies/departures.toml"))
    assert [cell.attack.settings.note == "" for cell in cells[1:]] == [False] * 10 + [True]


@pytest.mark.parametrize("study", sorted((DOCS.parent / "studies").glob("*.toml")), ids=lambda path: path.stem)
def test_every_study_is_a_valid_grid_with_attacks(study):
    assert any(cell.attack for cell in cells_of(load_grid(study)))
