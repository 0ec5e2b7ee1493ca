"""The recognizer's entry point."""

import cvxpy as cp
import numpy as np

from convexreg.formulations.recognition.dual import DualMatch, is_box_dual_candidate
from convexreg.formulations.recognition.elimination import ReducedProgram
from convexreg.formulations.recognition.match import Match
from convexreg.formulations.recognition.primal import PrimalMatch
from convexreg.formulations.recognition.verification import verify_match


@np.errstate(all="ignore")  # infinite and undefined numbers fail the comparisons that they reach
def match_problem(problem: cp.Problem) -> Match:
    """Return the verified match of `problem`, whose Parameters must have values.

    Raise UnsupportedError if it states no model. The message is the reason, as the end of a sentence.
    """
    program = ReducedProgram(problem)
    match = DualMatch(program) if is_box_dual_candidate(program) else PrimalMatch(program)
    match.objective_constant = verify_match(match)
    return match
