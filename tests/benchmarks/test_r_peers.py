"""The benchmarks' peers in R solve the problems that they are timed on."""

import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from benchmarks import r_peers, runner
from tests.bank import make_classification, make_regression


@pytest.fixture(autouse=True)
def clear_caches():
    r_peers._find_skip_reason.cache_clear()
    runner.report_skipped.cache_clear()


def test_make_glmnet_cv_reports_missing_r(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert r_peers.make_glmnet_cv(*make_regression(), np.ones(2), fold_count=3) == {}
    assert capsys.readouterr().err == "Skipping glmnet: Rscript is not on PATH.\n"


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("family", "loss", "make_data", "factor"),
    [("gaussian", cr.Squared(), make_regression, 2), ("binomial", cr.Logistic(), make_classification, 1)],
)
def test_make_glmnet_path_matches_our_path(family, loss, make_data, factor, form):
    (X, y), lambdas = make_data(), np.array([0.1, 0.03])
    fits = cr.path([cr.Model(loss, cr.L1(factor * len(y) * each)) for each in lambdas], X, y)
    expected = np.transpose([fit.coef for fit in fits])
    peers = r_peers.make_glmnet_path(form(X), y, lambdas, family, lambda coef: np.abs(coef - expected).max())
    if not peers:
        pytest.skip("needs R with glmnet 5")
    result = peers["glmnet"].run()
    assert peers["glmnet"].gap(result) < 5e-3 and peers["glmnet"].seconds(result) > 0
