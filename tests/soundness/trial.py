"""Solve one case under default settings, and compare the result with every independent reference."""

import math
import time
import traceback
import warnings
from dataclasses import dataclass, field

import numpy as np

import convexreg as cr
from tests.soundness import conic, exact, peers
from tests.soundness.cases import Case, draw_case
from tests.soundness.invariances import INVARIANCES
from tests.soundness.textbook import EPS, Point, Textbook

TOL = 1e-6  # the default
PEER_TOLERANCE = 1e-3
TIMEOUT_SECONDS = 60
MAX_CONIC_FEATURES = 2000
MAX_DECIMAL_ROWS = 60


@dataclass
class Outcome:
    seed: int
    is_extreme: bool
    verdict: str = "crash"  # or certified, uncertified, no minimizer
    is_resolved: bool = True  # whether float64 can represent its kernel
    note: str = ""
    seconds: float = 0.0
    errors: list[str] = field(default_factory=list)  # false certificates, crashes and timeouts
    references: list[str] = field(default_factory=list)  # those that confirmed the objective
    peers: dict[str, str] = field(default_factory=dict)  # right, warned or silently wrong


def run_trial(seed: int, family: str = "core") -> Outcome:
    case = draw_case(seed, family)
    outcome = Outcome(seed, case.is_extreme)
    try:
        with warnings.catch_warnings(action="error"):
            Trial(case, outcome).run()
    except Exception:
        outcome.errors.append("crash: " + "".join(traceback.format_exc().splitlines(True)[-4:]))
    if outcome.seconds > TIMEOUT_SECONDS:
        outcome.errors.append(f"timeout: the solve took {outcome.seconds:.0f} s")
    return outcome


class Trial:
    def __init__(self, case: Case, outcome: Outcome) -> None:
        self.case, self.textbook, self.outcome = case, Textbook(case), outcome

    def run(self) -> None:
        outcome, textbook, start_time = self.outcome, self.textbook, time.perf_counter()
        outcome.is_resolved = textbook.is_resolved(TOL)
        try:
            self.fit = cr.solve(**self.case.get_arguments())
        except cr.NoSolutionError:
            outcome.verdict = "no minimizer"
            if textbook.model.has_hard_margin == conic.has_separating_direction(textbook):
                outcome.verdict, outcome.note = "uncertified", "reported no minimizer, which is unconfirmed"
            return
        except cr.ConvexregError as error:
            outcome.verdict, outcome.note = "uncertified", str(error)
            return
        finally:
            outcome.seconds = time.perf_counter() - start_time
        outcome.verdict, outcome.note = "certified", self.fit.solver
        self.objective, features = self.fit.objective, self.fit.predictor.kernel
        if is_explicit := self.fit.predictor.is_explicit:
            origin = sum(
                step.center for step in self.fit.pipeline.transformers[len(textbook.model.features) :]
            )
            self.textbook = Textbook(self.case, (features.degree, features.center + np.longdouble(origin)))
        floor = (
            0.0 if isinstance(textbook.model.loss, cr.Hinge) else EPS * textbook.compute_constant_loss(False)
        )
        self.allowance = TOL * max(self.objective, float(floor))
        self.check_reported_objective()
        self.check_kernel_ridge()
        if self.textbook.Z.shape[1] <= MAX_CONIC_FEATURES:
            self.check_optimality()
        self.check_invariance()
        if not is_explicit:
            self.check_peers()

    def require(self, condition: bool, message: str) -> None:
        if not condition:
            self.outcome.errors.append(message)

    def check_reported_objective(self) -> None:
        fit, textbook = self.fit, self.textbook
        coef = fit.predictor.coef
        if textbook.model.kernel:
            coef = np.zeros(len(self.case.y))
            coef[fit.support_row_indices] = fit.predictor.coef
        low, high, violation = textbook.evaluate(*textbook.convert_point(coef, fit.intercept))
        self.require(violation <= 1.01 * TOL, f"infeasible weights: by {violation:.1e}")
        self.require(
            low - self.allowance <= self.objective <= high + self.allowance,
            f"false certificate: claims {self.objective}, but the weights give {low} to {high}",
        )

    def check_reference(self, name: str, upper: float, lower: float = -math.inf) -> None:
        """Compare with a reference by which the optimum lies between `lower` and `upper`."""
        bound = max(self.fit.certificate.dual - self.allowance / 100, self.objective - 1.01 * self.allowance)
        claim = f"false certificate: claims {self.objective}, but {name} has"
        self.require(not bound > upper, f"{claim} {upper}")
        self.require(not self.objective + 10 * self.allowance < lower, f"{claim} at least {lower}")
        if upper <= self.objective + 10 * self.allowance:
            self.outcome.references.append(name)

    def check_kernel_ridge(self) -> None:
        """The other references round a kernel's values as the solvers do, and so could share an error."""
        case, model, mask = self.case, self.case.model, self.textbook.row_mask
        if (
            not isinstance(model.kernel, cr.RBF | cr.Polynomial)
            or model.features
            or mask.sum() > MAX_DECIMAL_ROWS
        ):
            return
        if isinstance(model.loss, cr.Squared) and isinstance(term := model.regularizers[0], cr.L2):
            rows = case.X[mask], case.y[mask], case.sample_weight[mask]
            optimum = exact.solve_kernel_ridge(model.kernel, *rows, term.lam, model.intercept)
            self.check_reference("150 digits", optimum, optimum)

    def check_optimality(self) -> None:
        textbook = self.textbook
        if (optimum := exact.compute_optimum(textbook)) is not None:
            self.check_reference("exact arithmetic", optimum, optimum)
        if textbook.has_term(cr.Sparsity):
            return
        if point := conic.solve_scaled(textbook, self.allowance / TOL or 1.0):
            _, high, violation = textbook.evaluate(*textbook.make_feasible(*point))
            self.check_reference("a conic solver", high if violation <= 1e-12 else math.inf)

    def check_invariance(self) -> None:
        """Check the first restatement that applies, in an order that the seed sets."""
        restatements = list(INVARIANCES.items())
        for index in np.random.default_rng(self.case.seed).permutation(len(restatements)):
            name, certify_restated = restatements[index]
            try:
                other = certify_restated(self.case, self.fit)
            except cr.InputError, cr.NoSolutionError:
                continue
            if other is not None:
                self.check_reference(
                    name, other.primal + self.allowance if other.ok else math.inf, other.dual
                )
                return

    def check_peers(self) -> None:
        textbook, results = self.textbook, {}
        if estimator := peers.build_estimator(textbook):
            results["scikit-learn"] = peers.fit_estimator(estimator, textbook)
        if not (textbook.model.kernel or textbook.has_term(cr.Sparsity)):
            results["cvxpy"] = conic.solve_unscaled(textbook)
        for peer, (point, is_silent) in results.items():
            self.outcome.peers[peer] = "silently wrong" if is_silent else "warned"
            if not (point and np.abs(point[0]).max() < 1e100):
                continue
            low, high, violation = textbook.evaluate(*point)
            scale = max(self.objective, TOL * textbook.compute_constant_loss(True))
            if violation <= PEER_TOLERANCE and low - self.objective <= PEER_TOLERANCE * scale:
                self.outcome.peers[peer] = "right"
            self.check_reference(peer, high if violation <= 0 else math.inf)
            self.check_certify(peer, point, low)

    def check_certify(self, peer: str, point: Point, objective: float) -> None:
        """`certify` must not pass a solution whose objective is above ours."""
        if self.textbook.model.kernel or objective <= self.objective + 2 * self.allowance:
            return
        w, b = point
        coef, intercept = (w[:-1], w[-1]) if self.textbook.ones_count else (w, b)
        certificate = cr.certify(**self.case.get_arguments(), coef=coef, intercept=intercept)
        is_accepted = certificate.ok and certificate.primal > self.objective
        self.require(not is_accepted, f"false certificate: {peer}'s {objective} passed")
