"""`as_penalized` and `as_constrained`."""

from convexreg.errors import InputError
from convexreg.problem.model import Model
from convexreg.results.duality import replace_balls, replace_penalties
from convexreg.results.fit import Fit


def as_penalized(fit: Fit) -> Model:
    """Return the model with each ball replaced by the penalty at its Lagrange multiplier.

    An inactive ball gives lam = 0. A budget of 0 gives an infinite lam or, under a smooth loss, the least L1
    penalty that holds every weight at zero.

    Parameters
    ----------
    fit : Fit
        A certified fit of one problem.

    Returns
    -------
    Model
        It has the same weights on the fit's training data.

    Raises
    ------
    InputError
        If no L1 penalty has the ball's weights as its only minimizer.
    """
    _check_fit(fit)
    return replace_balls(fit)


def as_constrained(fit: Fit) -> Model:
    """Return the model with each L1 or L2 penalty replaced by the ball on whose boundary the weights lie.

    Parameters
    ----------
    fit : Fit
        A certified fit of one problem.

    Returns
    -------
    Model
        It has the same weights on the fit's training data.

    Raises
    ------
    InputError
        If a penalty has `factors`, or the model has a `Sparsity` term.
    """
    _check_fit(fit)
    return replace_penalties(fit)


def _check_fit(fit: object) -> None:
    if not isinstance(fit, Fit) or fit.model is None:
        raise InputError(f"Expected the Fit of a Model, as `solve` returns it, not {fit!r}.")
