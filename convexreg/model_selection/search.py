"""The search of `select`: validate the candidates, extend a default grid, choose a winner and refit it."""

from dataclasses import replace
from functools import partial

import numpy as np

from convexreg.errors import InputError, NotCertifiedError
from convexreg.model_selection.candidates import is_estimator
from convexreg.model_selection.extension import extend_grid, is_extensible
from convexreg.model_selection.ranking import check_ranking, choose_index, list_edge_notes
from convexreg.model_selection.result import DeferredFit, Selection
from convexreg.model_selection.validator import CandidateResult, Validator, unpack_results


def select_candidate(validator: Validator) -> Selection:
    """Return the selection that `validator.config` describes, on the validator's rows."""
    config = validator.config
    results = validator.validate_candidates(config.candidates)
    _check_any_scored(results)
    is_converged = False
    if is_extensible(config.candidates):
        results, is_converged = extend_grid(results, validator)

    candidates, errors, std_errors = unpack_results(results)
    if config.rule == "1se":
        check_ranking(candidates, errors, std_errors)
    index = choose_index(candidates, errors, std_errors, config.rule)
    winner = candidates[index]
    fit = validator.fit_candidate(winner)
    if len(candidates) > 1 and not is_estimator(winner):  # selection invalidates the standard errors
        fit = replace(fit, information=None)
    fold_errors = np.array([result.estimate.by_fold for result in results], dtype=float)
    has_one_fold = fold_errors.shape[1] == 1
    notes = list_edge_notes(candidates, index, skip_strength=is_converged)
    if is_estimator(winner):
        notes.append("The winner is a scikit-learn estimator, so its fit is uncertified.")
    elif count := sum(map(is_estimator, candidates)):
        notes.append(f"Uncertified scikit-learn estimators among the candidates: {count}.")
    if count := int(np.count_nonzero(~np.isfinite(errors))):
        notes.append(f"{count} of the models could not be certified or scored, and so could not win.")
    return Selection(
        models=candidates,
        metric=config.metric
        if isinstance(config.metric, str)
        else getattr(config.metric, "__name__", "error"),
        rule=config.rule,
        index=index,
        fit=fit,
        errors=errors,
        std_errors=std_errors,
        fold_errors=fold_errors,
        gaps=np.array([result.gap for result in results]),
        failures=[result.failure for result in results],
        notes=notes,
        validation=validator.get_outputs(index),
        _training_fit=DeferredFit(partial(validator.fit_candidate, winner, 0)) if has_one_fold else None,
    )


def _check_any_scored(results: list[CandidateResult]) -> None:
    if all(result.failure for result in results):
        raise NotCertifiedError(
            f"No candidate was certified on every fold. The first one {results[0].failure}"
        )
    if not any(np.isfinite(result.estimate.error) for result in results):
        raise InputError("The metric is not finite (NaN or infinite) for any candidate on these folds.")
