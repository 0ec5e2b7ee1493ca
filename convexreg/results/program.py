"""The result of a cvxpy problem that states no model."""

from typing import Any, NoReturn

from convexreg.certificate.result import Certificate
from convexreg.errors import UnsupportedError
from convexreg.results.fit import Fit
from convexreg.results.outcome import SolverAttempt


class ProgramFit(Fit):
    """A solved cvxpy problem that was not recognized. The solution is in the problem's variables.

    `model`, `coef`, `intercept` and `lam` are None, and whatever needs a model raises UnsupportedError.

    Attributes
    ----------
    certificate : Certificate
        Of the problem as a minimization. Its best verdict is "kkt".
    objective : float
        The problem's value.
    solver : str
    solver_log : tuple of SolverAttempt
    reason : str
        Why the problem was not recognized.
    """

    model: Any = None
    coef = intercept = lam = dual = classes = None

    def __init__(
        self,
        certificate: Certificate,
        solver: str,
        solver_log: tuple[SolverAttempt, ...],
        sign: float,
        reason: str,
    ) -> None:
        self.certificate, self.solver, self.solver_log, self.reason = certificate, solver, solver_log, reason
        self._sign = sign

    @property
    def objective(self) -> float:
        return self._sign * self.certificate.primal

    def _raise_unsupported(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(
            f"This Fit has no model, since the cvxpy problem was not recognized: {self.reason}. "
            "Its solution is in the problem's variables."
        )

    predict = predict_proba = decision_function = on = to_frame = _raise_unsupported
    pipeline = predictor = support = e_in = e_aug = property(_raise_unsupported)

    def _repr_html_(self) -> str:
        return self.certificate._repr_html_()

    def __repr__(self) -> str:
        outcome = f"objective {self.objective:.8g}, {self.certificate.summary()}"
        return f"<Fit of a cvxpy problem by {self.solver}: {outcome}>"
