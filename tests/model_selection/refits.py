"""Compare validation with one independent fit for each fold."""

import numpy as np
import pytest

import convexreg as cr
from convexreg.driver.options import build_solver_options
from convexreg.model_selection.splits import Folds
from convexreg.model_selection.validation import validate_models
from convexreg.problem.preparation import read_dataset


def build_path(model):
    if model.strength is None or model.strength.value in (0, np.inf):
        return [model]
    return [model.with_strength(model.strength.value * factor) for factor in (1, 0.3, 3)]


def draw_weights(row_count, seed):
    return np.random.default_rng(seed).choice([0, 0.5, 1, 1, 2, 3], row_count) + (np.arange(row_count) < 6)


def get_tolerance(model):
    return 1e-8 if model.loss == cr.Squared() and len(model.regularizers) < 2 else 1e-4


def validate(models, X, y, sample_weight, validation_sets, offset=None, targets=None):
    dataset = read_dataset(models, X, y, sample_weight, offset=offset)
    folds = Folds(len(y), list(validation_sets))
    return validate_models(models, dataset, folds, "auto", build_solver_options(1e-6), targets=targets)


def compute_refit_scores(model, X, y, sample_weight, validation_sets, offset=None):
    scores = []
    for validation in validation_sets:
        training = np.delete(np.arange(len(y)), validation)
        offsets = [None if offset is None else offset[rows] for rows in (training, validation)]
        fit = cr.solve(
            model, X[training], y[training], sample_weight=sample_weight[training], offset=offsets[0]
        )
        scores.append(fit.decision_function(X[validation], offset=offsets[1]))
    return np.concatenate(scores)


def assert_equals_refits(models, X, y, sample_weight, validation_sets, tolerance, offset=None):
    results = validate(models, X, y, sample_weight, validation_sets, offset)
    assert not any(results.failures) and results.gaps.max() <= 1e-6
    for model, scores in zip(models, results.scores, strict=True):
        expected = compute_refit_scores(model, X, y, sample_weight, validation_sets, offset)
        assert scores == pytest.approx(expected, abs=tolerance * np.abs(expected).max())
