"""`convexreg run`."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from convexreg.cli import app, problem_files

PROBLEMS = sorted(Path(__file__).parents[2].glob("problems/*.py"))


def run(*files):
    return CliRunner().invoke(app, ["run", *map(str, files)])


@pytest.mark.parametrize("file", PROBLEMS, ids=lambda file: file.stem)
def test_run_certifies_every_shipped_problem(file):
    result = run(file)
    assert result.exit_code == 0, result.output
    for expected in "minimize", "clarabel", "stationarity", "Equivalent":
        assert expected in result.output
    assert "failed" not in result.output
    assert ("Selected" in result.output) == file.stem.startswith("select")


@pytest.mark.skipif(not find_spec("ecos") and not os.environ.get("CI"), reason="ECOS is not installed")
def test_run_includes_ecos():
    assert re.search(r"^ *ecos +primal .* optimal +agree", run(PROBLEMS[0]).output, re.MULTILINE)


def write_problem_file(directory, model):
    file = directory / "problem.py"
    file.write_text(
        f'"""[bold]text[/bold]"""\nimport convexreg as cr\nX, y = [1, 2, 4], [1, 3, 2]\n{model}\n'
    )
    return file


def test_run_exits_with_1_on_disagreement(tmp_path, monkeypatch):
    file, compare = write_problem_file(tmp_path, "model = cr.Model(cr.Squared())"), problem_files.compare
    assert "[bold]text[/bold]" in run(file).output
    monkeypatch.setattr(
        problem_files, "compare", lambda *a, **k: compare(*a, **k).assign(agreement="disagree")
    )
    assert run(file).exit_code == 1


def test_run_exits_with_1_if_uncertified(tmp_path, monkeypatch):
    monkeypatch.setattr("convexreg.certificate.bound._iterate_lower_bounds", lambda *_: [(np.float64(0), {})])
    result = run(write_problem_file(tmp_path, "model = cr.Model(cr.Quantile(0.5))"))
    assert result.exit_code == 1 and "No answer was certified" in result.output


@pytest.mark.parametrize(
    ("line", "message"), [("", "does not define model"), ("model = cr.L2(-1)", "lam must be")]
)
def test_run_continues_after_invalid_file(tmp_path, line, message):
    result = run(write_problem_file(tmp_path, line), PROBLEMS[0])
    assert result.exit_code == 2 and message in result.output and "optimal" in result.output


CVXPY_PREAMBLE = "import cvxpy as cp, numpy as np\nv, w, b = cp.Variable(1), cp.Variable(), cp.Variable()\n"


@pytest.mark.parametrize(
    ("lines", "solver", "value"),
    [
        ("problem = cp.Problem(cp.Minimize(cp.sum_squares(np.c_[X] @ v + b - y) / 2))", "ridge", 25 / 28),
        ("prob = cp.Problem(cp.Maximize(cp.log(w) - w))", "clarabel", -1),
    ],
    ids=["recognized", "unrecognized"],
)
def test_run_solves_and_reports_cvxpy_problem(tmp_path, lines, solver, value):
    result = run(write_problem_file(tmp_path, CVXPY_PREAMBLE + lines), "--report", tmp_path / "run.html")
    assert result.exit_code == 0, result.output
    assert f"Certificate of {solver}" in result.output
    assert float(re.search("cvxpy problem: (.*)", result.output)[1]) == pytest.approx(value, rel=1e-6)
    assert "Cross-check" in (tmp_path / "run.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("lines", "status", "message"),
    [
        ("first, second = (cp.Problem(cp.Minimize(w**2)) for _ in 'ab')", 2, "Name one of them"),
        ("problem = cp.Problem(cp.Maximize(w**2))", 2, "convex"),
        ("problem = cp.Problem(cp.Minimize(w), [w >= 1, w <= 0])", 2, "infeasible"),
    ],
)
def test_run_names_error_of_cvxpy_problem(tmp_path, lines, status, message):
    result = run(write_problem_file(tmp_path, CVXPY_PREAMBLE + lines))
    assert result.exit_code == status and message in result.output


def test_run_passes_offset(tmp_path):
    result = run(write_problem_file(tmp_path, "model, offset = cr.Model(cr.Squared()), [0, 1, -2]"))
    assert float(re.search(r"^  primal +(.*)", result.output, re.MULTILINE)[1]) < 1e-20
