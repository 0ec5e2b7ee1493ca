"""Reports, from Python and from the command line, and results in a notebook."""

import json
import re
import subprocess
import sys
import warnings
from base64 import b64decode
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import cvxpy as cp
import matplotlib
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy.special import xlogy
from typer.testing import CliRunner

import convexreg as cr
from convexreg.cli import app
from tests.bank import MODELS, make_classification, make_data, make_regression

ROOT = Path(__file__).parents[2]
HOUSES = ROOT / "tests/fixtures/houses.csv"
NAME = "<b>年收入</b> $a^$"
LASSO = cr.Model(cr.Squared(), cr.L1(20))


def parse_page(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def list_figure_texts(page):
    """Return the texts of each figure."""
    images = (b64decode(image["src"].split(",")[1]) for image in page.find_all("img"))
    return [[text.strip() for text in ElementTree.fromstring(image).itertext()] for image in images]


def list_cells(page):
    return [cell.text for cell in page.find_all("td")]


@pytest.fixture
def report(tmp_path):
    return lambda result, **options: parse_page(cr.report(result, tmp_path / "report.html", **options))


def test_report_of_fit_shows_formula_verdict_conditions_and_weights(report):
    X, y = make_regression()
    fit = cr.solve(cr.Model(cr.Squared(), cr.L1Ball(2)), X, y)
    page = report(fit)
    assert page.select_one(".formula").text == str(fit.model)
    assert f"{fit.objective:.10g}" in page.select_one(".verdict.optimal").text
    assert set(fit.certificate.kkt) | {f"{w:.6g}" for w in fit.coef} <= set(list_cells(page))
    assert f"L1(lam={fit.lam:.4g})" in page.text and len(list_figure_texts(page)) == 1


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_repr_html_of_every_model(model):
    fit = cr.solve(model, *make_data(model))
    for result in fit, fit.certificate:
        page = BeautifulSoup(result._repr_html_(), "html.parser")
        assert page.select_one(f".verdict.{fit.certificate.verdict}") and "nan" not in list_cells(page)


def test_report_verdict_matches_certificate(report):
    X, y = make_regression()
    wrong = report(cr.certify(LASSO, X, y, coef=np.ones(5))).select_one(".verdict.failed").text
    assert "Not certified" in wrong and "stationarity" in wrong
    unbounded = replace(cr.solve(LASSO, X, y).certificate, verdict="kkt", basis="none", dual=-np.inf)
    assert "No lower bound" in report(unbounded).select_one(".verdict.kkt").text
    assert (
        "not a proven bound" in report(replace(unbounded, basis="residuals")).select_one(".verdict.kkt").text
    )
    subset = cr.solve(cr.Model(cr.Squared(), cr.Sparsity(2)), X, y)
    assert "search" in report(subset).select_one(".verdict").text
    path = cr.path([LASSO, LASSO.with_strength(1)], X, y)
    path[1] = replace(path[1], certificate=cr.certify(path[1].model, X, y, coef=np.ones(5)))
    assert "1 of 2 fits are not certified" in report(path).text


def test_report_of_comparison_states_agreement(report):
    table = cr.compare(LASSO, *make_regression())
    page = report([LASSO, table])
    assert (
        "answers agree" in page.text and str(LASSO) in page.text and "it supports no L1" in list_cells(page)
    )
    table.attrs["formula"] = str(LASSO)
    assert report(table).select_one(".formula").text == str(LASSO)
    assert "disagree" in report(table.assign(agreement="disagree")).select_one(".failed").text
    assert "No answer" in report(cr.compare(LASSO, *make_regression(), "smo")).select_one(".failed").text


def test_report_of_multiclass_kernel_and_loaded_results(report, tmp_path):
    X, z = make_regression(p=2)
    y = np.digitize(z, np.quantile(z, [0.3, 0.7]))
    assert "3 two-class problems" in report(cr.solve(cr.svm(), X, y), X=X, y=y).text
    models = [cr.svm(C, cr.RBF(gamma)) for C in (1, 10) for gamma in (0.1, 1)]
    assert {"C", "gamma"} <= set(list_figure_texts(report(cr.select(models, X, y, cv=cr.VFold(3))))[0])
    assert repr(models[3]) in list_cells(report(cr.path(models, X, y)))
    cr.save(cr.solve(models[0], X, y > 0), tmp_path / "svm.model")
    assert "Certified optimal" in report(cr.load(tmp_path / "svm.model"), X=X, y=y > 0).text


def test_report_of_cvxpy_problem_solves_and_cross_checks(report):
    (X, y), w = make_regression(p=2), cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) / len(y)), [cp.sum_squares(w) <= 1])
    page = report(problem)
    assert f"{problem.value:.10g}" in page.text and "answers agree" in page.text
    assert page.select_one(".verdict.optimal") and len(list_figure_texts(page)) == 3
    general = report(cp.Problem(cp.Maximize(cp.sum(cp.entr(w))), [cp.sum(w) == 1]))
    assert f"{np.log(2):.6f}" in general.text and not general.select_one(".verdict.optimal")


def test_report_of_selection_opens_with_model_baseline_and_verdict(report):
    X, y = make_regression(p=40)
    model = LASSO.replace(features=cr.Standardize())
    selection = cr.select([model, model.with_strength(1)], 100 * X, y, cv=3)
    page = report(selection)
    formula, error, verdict = page.find_all("p")[:3]
    assert formula.text == str(selection.model) and "Certified optimal" in verdict.text
    assert f"mean squared error of the selected model is {selection.error:.5g}" in error.text
    assert f"has {y.var():.5g}" in error.text
    assert {f"{w:.6g}" for w in selection.fit.to_frame()["coef"]} <= set(list_cells(page))


def test_report_of_selection_warns_if_baseline_is_as_good():
    X, _ = make_regression()
    y = np.random.default_rng(5).poisson(3, len(X))
    for loss, target, baseline in [
        (cr.Hinge(), y > 4, np.mean(y > 4)),
        (cr.Poisson(), y, 2 * np.mean(xlogy(y, y / y.mean()))),
        (cr.Quantile(0.5), y, np.abs(y - np.median(y)).mean() / 2),
    ]:
        text = cr.select([cr.Model(loss, cr.L2(100.0))], X, target, cv=3)._repr_html_()
        assert "No better than the baseline" in text and f"has {baseline:.5g}" in text


def test_fit_report_has_figures_of_terminal(tmp_path):
    result = run("fit", HOUSES, "--target", "price", "--cv", 3, "--report", tmp_path / "r.html", "--json")
    record, page = json.loads(result.stdout), parse_page(tmp_path / "r.html")
    terminal = run("fit", HOUSES, "--target", "price", "--cv", 3).stdout
    error, baseline = re.search(r"Validation mean squared error (.+) \(baseline (\d+)", terminal).groups()
    assert f"is {error}," in page.text and f"has {baseline}." in page.text
    texts = [text for figure in list_figure_texts(page) for text in figure]
    assert [text.split(":")[0] for text in texts if text.endswith("(selected)")] == ["minimum"]
    assert {f"{w:.6g}" for w in record["coefficients"].values()} <= set(list_cells(page))


def test_report_names_each_output(report):
    X, z = make_regression(p=2)
    labels = np.digitize(z, np.quantile(z, [0.3, 0.7]))
    for loss, y, name in (cr.Multinomial(), labels, "class 2"), (cr.Squared(), np.c_[z, labels], "output 1"):
        page = report(cr.solve(cr.Model(loss, cr.L2(1.0)), X, y), X=X, y=y)
        assert name in [cell.text for cell in page.find_all("th")] and "two-class" not in page.text


def write_reports_with_markup(directory):
    """Write a report of every kind of result, in which all user-supplied text looks like markup."""
    X, y = make_regression(p=2)
    X = pd.DataFrame(X, columns=[NAME, "</td><script>\x00"])
    labels, models = np.where(y > 3, "<i>$", "$\\bad$"), cr.grid(LASSO, X, y, n=8)
    results = [cr.select(models, X, y), cr.path(models, X, y), cr.compare(LASSO, X, y, "lasso")]
    before = dict(matplotlib.rcParams), warnings.filters[:]
    files = (
        cr.report(results, directory / "lasso.html", X=X, y=y, title=NAME),
        cr.report(cr.solve(cr.svm(), X, labels), directory / "svm.html", X=X, y=labels, title=NAME),
    )
    assert (dict(matplotlib.rcParams), warnings.filters) == before
    return files, results


def test_report_escapes_user_text(tmp_path):
    files, (selection, path, _) = write_reports_with_markup(tmp_path)
    for page in map(parse_page, files):
        assert page.title.text == page.h1.text == NAME and NAME in list_cells(page)
        assert not page.find_all(["b", "i", "script", "link"])
        assert sum(any(text.endswith(NAME) for text in texts) for texts in list_figure_texts(page)) >= 2
    assert "class $\\bad$" in list_figure_texts(parse_page(files[1]))[2]
    fragment = BeautifulSoup(selection._repr_html_() + path._repr_html_(), "html.parser")
    assert (
        NAME in list_cells(fragment)
        and not fragment.find_all(["b", "script", "img"])
        and fragment.select(".marked")
    )


def solve_wide():
    X, y = make_regression(n=30, p=10_000)
    models = cr.grid(cr.Model(cr.Squared(), cr.L2(1)), X, y, n=30)
    return [cr.path(models, X, y), cr.solve(models[9], X, y)], X, y


def solve_tall():
    X, y = make_classification(n=100_000, p=2)
    return cr.solve(cr.svm(0.01), X, y), X, y


@pytest.mark.parametrize("case", [solve_wide, solve_tall])
def test_report_of_large_data_is_small(case, tmp_path):
    result, X, y = case()
    file = cr.report(result, tmp_path / "large.html", X=X, y=y)
    page = parse_page(file)
    assert file.stat().st_size < 5e6 and len(page.find_all("tr")) < 80 and len(list_figure_texts(page)) >= 3


def test_report_with_invalid_arguments_writes_no_file(tmp_path):
    fit, file = cr.solve(LASSO, *make_regression()), tmp_path / "report.html"
    for result, path, options, message in [
        (pd.DataFrame({"a": [1]}), file, {}, "not DataFrame"),
        ([], file, {}, "empty list"),
        (fit, file, {"X": [1]}, "both X and y"),
        (fit, tmp_path / "nowhere" / "report.html", {}, "directory that exists"),
    ]:
        with pytest.raises(cr.InputError, match=message):
            cr.report(result, path, **options)
    assert not list(tmp_path.iterdir())


def run(*parts):
    return CliRunner().invoke(app, list(map(str, parts)))


@pytest.mark.parametrize(
    ("command", "expected"), [(["fit", "--cv", 3], "Selection"), (["compare", "--lam", 5], "Cross-check")]
)
def test_command_writes_report(command, expected, tmp_path):
    file = tmp_path / "houses.html"
    result = run(*command, HOUSES, "--target", "price", "--model", "lasso", "--report", file)
    assert result.exit_code == 0 and str(file) in result.output
    assert expected in parse_page(file).text and "minimize" in parse_page(file).text


def test_run_report_includes_failed_file(tmp_path):
    broken, file = tmp_path / "broken.py", tmp_path / "run.html"
    broken.write_text("X = 1")
    result = run("run", ROOT / "problems/ridge_constrained.py", broken, "--report", file)
    assert result.exit_code == 2 and str(file) in result.output
    solved, failed = parse_page(file).find_all("section")
    assert "Certified optimal" in solved.text and "does not define y" in failed.text


def test_fit_report_replaces_neither_data_nor_model(tmp_path):
    data, model = tmp_path / "houses.csv", tmp_path / "model"
    data.write_bytes(HOUSES.read_bytes())
    for options in ["--report", data], ["--report", model, "--save", model]:
        assert run("fit", data, "--target", "price", *options).exit_code == 2
    assert data.read_bytes() == HOUSES.read_bytes() and not model.exists()


def test_cli_import_loads_no_plotting_library():
    code = "import sys, convexreg.cli.fitting, convexreg.cli.problem_files; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "convexreg.results.fit" in loaded.split() and not {"matplotlib", "marimo"} & set(loaded.split())
