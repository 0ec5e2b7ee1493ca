"""A cvxpy problem as Python source and as LaTeX. Both are generated from its expression tree."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality
from scipy import sparse


class Precedence(IntEnum):
    SUM = 0
    PRODUCT = 1
    ATOM = 2


class Text(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM

    def enclose(self, precedence: Precedence) -> str:
        """Return the text as an operand of an operator of that `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"


class Printer(ABC):
    """What the two notations share: sums, signs, comparisons, and names for the arrays.

    Parameters
    ----------
    arrays : mapping of str to array
        An array in the problem that equals one of these is printed by its name. Others are called c1, c2, ...

    Attributes
    ----------
    arguments : dict of str to array or cvxpy.Parameter
        The names that have been printed so far, other than those of variables.
    """

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = {name: value for name, value in arrays.items() if value is not None}
        self._unnamed_count = 0
        self.arguments: dict[str, Any] = {}

    @abstractmethod
    def _format_node(self, node: cp.Expression) -> Text:
        """Return a leaf, or an atom that is no sum and no negation."""

    def _format(self, node: cp.Expression) -> Text:
        node = _simplify(node)
        kind = type(node).__name__
        if kind == "NegExpression":
            return Text("-" + self._format(node.args[0]).enclose(Precedence.PRODUCT), Precedence.SUM)
        if kind != "AddExpression":
            return self._format_node(node)
        first, *others = (self._format(each).text for each in node.args if _get_scalar(each) != 0)
        signed = (f" - {each[1:]}" if each.startswith("-") else f" + {each}" for each in others)
        return Text(first + "".join(signed), Precedence.SUM)

    def _format_comparison(self, constraint: cp.Constraint, equal: str, at_most: str, at_least: str) -> str:
        left, right = constraint.args
        if type(constraint) is Equality:
            return f"{self._format(left).text} {equal} {self._format(right).text}"
        if left.is_constant() or (not right.is_constant() and _count_nodes(left) < _count_nodes(right)):
            return f"{self._format(right).text} {at_least} {self._format(left).text}"
        return f"{self._format(left).text} {at_most} {self._format(right).text}"

    def _name_array(self, value: Any) -> tuple[str, bool]:
        """Return the name of the array, and whether `value` is its transpose."""
        for name, array in self._arrays.items():
            for is_transposed in False, True:
                if _are_equal(value, array.T if is_transposed else array):
                    self.arguments[name] = array
                    return name, is_transposed
        self._unnamed_count += 1
        self._arrays[f"c{self._unnamed_count}"] = value
        return self._name_array(value)


class PythonPrinter(Printer):
    """Prints a function that takes `arguments` and returns the problem."""

    def format_problem(self, problem: cp.Problem, name: str) -> str:
        lines = [
            f"{_to_identifier(each.name())} = {self._declare(each)}" for each in _sort_variables(problem)
        ]
        lines.append(
            f"objective = cp.{type(problem.objective).__name__}({self._format(problem.objective.expr).text})"
        )
        if problem.constraints:
            lines.append(f"constraints = [{', '.join(map(self._format_constraint, problem.constraints))}]")
        lines.append(f"return cp.Problem(objective{', constraints' if problem.constraints else ''})")
        order = list(self._arrays)
        names = sorted(self.arguments, key=lambda each: order.index(each) if each in order else len(order))
        return "\n    ".join([f"def {name}({', '.join(names)}):", *lines]) + "\n"

    def _declare(self, variable: cp.Variable) -> str:
        arguments = [str(variable.size if variable.ndim == 1 else variable.shape)] if variable.ndim else []
        arguments += [f"{name}=True" for name, value in variable.attributes.items() if value is True]
        if variable.bounds is not None:
            arguments.append(f"bounds={self._format_datum(variable.bounds)}")
        return f"cp.Variable({', '.join(arguments)})"

    def _format_constraint(self, constraint: cp.Constraint) -> str:
        if type(constraint) in (Equality, Inequality):
            return self._format_comparison(constraint, "==", "<=", ">=")
        data = (constraint.get_data() or [None])[:-1]  # the last entry is its id
        return (
            f"cp.{type(constraint).__name__}({', '.join(map(self._format_datum, [*constraint.args, *data]))})"
        )

    def _format_datum(self, datum: Any) -> str:
        if isinstance(datum, cp.Expression):
            return self._format(datum).text
        if isinstance(datum, np.ndarray) or sparse.issparse(datum):
            return self._format_array(datum).text
        if isinstance(datum, slice):
            return _format_slice(datum)
        if isinstance(datum, list):
            return f"[{', '.join(map(self._format_datum, datum))}]"
        if isinstance(datum, tuple):
            return repr(tuple(np.array(datum).tolist()))
        return repr(datum.item() if isinstance(datum, np.generic) else datum)

    def _format_array(self, value: Any) -> Text:
        if np.ndim(value) == 0:
            number = float(value)
            text = repr(number).removesuffix(".0") if np.isfinite(number) else f'float("{number}")'
            return Text(text)
        name, is_transposed = self._name_array(value)
        return Text(f"{name}.T" if is_transposed else name)

    def _format_node(self, node: cp.Expression) -> Text:
        if isinstance(node, cp.Constant):
            return self._format_array(node.value)
        if isinstance(node, cp.Variable | cp.Parameter):
            if isinstance(node, cp.Parameter):
                self.arguments[_to_identifier(node.name())] = node
            return Text(_to_identifier(node.name()))
        kind, operands = _get_kind(node), [self._format(each) for each in node.args]
        is_scalar_product = kind == "multiply" and any(_simplify(each).shape == () for each in node.args)
        if operator := "*" if is_scalar_product else {"MulExpression": "@", "DivExpression": "/"}.get(kind):
            left, right = operands[0].enclose(Precedence.PRODUCT), operands[1].enclose(Precedence.ATOM)
            return Text(f"{left} {operator} {right}", Precedence.PRODUCT)
        if kind in ("index", "special_index"):
            key = node.get_data()[-1]
            indices = ", ".join(map(self._format_datum, key if isinstance(key, tuple) else [key]))
            return Text(f"{operands[0].enclose(Precedence.ATOM)}[{indices}]")
        texts = [operand.text for operand in operands]
        if kind in ("hstack", "vstack"):
            return Text(f"cp.{kind}([{', '.join(texts)}])")
        if kind in ("sum_squares", "pos", "square"):
            texts = texts[:1]
        elif kind in ("pnorm", "power"):
            texts.append(self._format_datum(node.get_data()[0]))
        if hasattr(node, "axis") and hasattr(node, "keepdims"):
            texts += [f"axis={node.axis}"] if node.axis is not None else []
            texts += ["keepdims=True"] if node.keepdims else []
        elif kind not in ("pnorm", "power", "square"):
            texts += map(self._format_datum, node.get_data() or [])
        name = "norm" if kind == "pnorm" and (node.args[0].ndim == 1 or node.axis is not None) else kind
        return Text(f"cp.{name}({', '.join(texts)})")


LATEX_NAMES = {
    "alpha": r"\alpha",
    "xi": r"\xi",
    "lam": r"\lambda",
    "budget": "C",
    "sample_weight": "s",
    "root_weight": r"\sqrt{s}",
    "offset": "o",
}
LATEX_TEMPLATES = {
    "abs": r"\lvert {} \rvert",
    "exp": r"\exp({})",
    "log": r"\log({})",
    "logistic": r"\log(1 + \exp({}))",
    "norm1": r"\lVert {} \rVert_1",
    "norm_inf": r"\lVert {} \rVert_\infty",
    "normNuc": r"\lVert {} \rVert_*",
    "pos": r"\max(0, {})",
    "sum_squares": r"\lVert {} \rVert_2^2",
}


class LatexPrinter(Printer):
    """Prints an `aligned` environment, in which operations on vectors are entry by entry."""

    def format_problem(self, problem: cp.Problem) -> str:
        variables = ", ".join(self._format(variable).text for variable in _sort_variables(problem))
        sense = type(problem.objective).__name__.lower()
        objective = self._format(problem.objective.expr).text
        lines = [rf"\underset{{{variables}}}{{\text{{{sense}}}}} \quad & {objective}"]
        for index, constraint in enumerate(problem.constraints):
            prefix = "" if index else r"\text{subject to} \quad "
            lines.append(f"{prefix}& {self._format_constraint(constraint)}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _format_constraint(self, constraint: cp.Constraint) -> str:
        if type(constraint) in (Equality, Inequality):
            return self._format_comparison(constraint, "=", r"\le", r"\ge")
        operands = ", ".join(self._format(side).text for side in constraint.args)
        return rf"({operands}) \in \mathrm{{{type(constraint).__name__}}}"

    def _format_name(self, name: str) -> str:
        name = re.sub(r"^([a-z])(\d+)$", r"\1_{\2}", name)
        if name in LATEX_NAMES or len(name) == 1 or name.endswith("}"):
            return LATEX_NAMES.get(name, name)
        return rf"\mathrm{{{_to_identifier(name).replace('_', r'\_')}}}"

    def _format_node(self, node: cp.Expression) -> Text:
        if (number := _get_scalar(node)) is not None:
            text = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", f"{number:g}").replace("inf", r"\infty")
            return Text(text, Precedence.SUM if number < 0 else Precedence.PRODUCT)
        if isinstance(node, cp.Constant):
            name, is_transposed = self._name_array(node.value)
            return Text(self._format_name(name) + (r"^\top" if is_transposed else ""))
        if isinstance(node, cp.Variable | cp.Parameter):
            return Text(self._format_name(node.name()))
        kind, operands = _get_kind(node), [self._format(each) for each in node.args]
        first = operands[0]
        if kind in ("multiply", "MulExpression"):
            return Text(self._format_product(node, *operands), Precedence.PRODUCT)
        if kind == "DivExpression":
            return Text(rf"\frac{{{first.text}}}{{{operands[1].text}}}")
        if kind in ("square", "power"):
            return Text(f"({first.text})^{{{float(node.p.value):g}}}")
        if kind in ("reshape", "broadcast_to"):
            return first
        if getattr(node, "axis", None) is None:
            if kind == "sum":
                return Text(rf"\mathbf{{1}}^\top {first.enclose(Precedence.ATOM)}", Precedence.PRODUCT)
            if kind == "sum_squares" and isinstance(node.args[0], cp.Variable) and node.args[0].ndim == 1:
                return Text(rf"{first.text}^\top {first.text}", Precedence.PRODUCT)
            if kind == "pnorm":
                return Text(rf"\lVert {first.text} \rVert_{{{node.original_p:g}}}")
            if kind in LATEX_TEMPLATES:
                return Text(LATEX_TEMPLATES[kind].format(first.text))
        if kind == "pnorm":
            key = "i, :" if node.axis else ":, i"
            return Text(
                rf"(\lVert {{{first.enclose(Precedence.ATOM)}}}_{{{key}}} \rVert_{{{node.original_p:g}}})_i"
            )
        texts = [operand.text for operand in operands]
        if kind in ("index", "special_index"):
            return Text(f"{{{first.enclose(Precedence.ATOM)}}}_{{{self._format_key(node.get_data()[-1])}}}")
        if kind == "huber":
            texts.append(self._format(node.M).text)
        operator = {"maximum": r"\max", "minimum": r"\min", "hstack": "", "vstack": ""}.get(kind)
        return Text(f"{self._format_name(kind) if operator is None else operator}({', '.join(texts)})")

    def _format_key(self, key: Any) -> str:
        if isinstance(key, tuple):
            return ", ".join(map(self._format_key, key))
        if isinstance(key, np.ndarray | list):
            return self._format_name(self._name_array(np.asarray(key))[0])
        return _format_slice(key) if isinstance(key, slice) else str(key)

    def _format_product(self, node: cp.Expression, left: Text, right: Text) -> str:
        left_text, shapes = left.enclose(Precedence.PRODUCT), [_simplify(each).shape for each in node.args]
        if type(node) is not cp.multiply:
            transpose = r"^\top" if len(shapes[0]) == 1 else ""
            return f"{left.enclose(Precedence.ATOM)}{transpose} {right.enclose(Precedence.ATOM)}"
        if () not in shapes:
            return rf"{left_text} \odot {right.enclose(Precedence.ATOM)}"
        separator = r" \cdot " if right.text[0].isdigit() else r" \, "
        return left_text + separator + right.enclose(Precedence.PRODUCT)


CVXPY_FUNCTION_NAMES = {
    "HuberAtom": "huber",
    "Hstack": "hstack",
    "Vstack": "vstack",
    "Pnorm": "pnorm",
    "PnormApprox": "pnorm",
    "Power": "power",
    "PowerApprox": "power",
    "QuadForm": "quad_form",
    "Sum": "sum",
    "Trace": "trace",
    "diag_mat": "diag",
    "diag_vec": "diag",
}


def _get_kind(atom: cp.Expression) -> str:
    """Return the name of the cvxpy function that users call for `atom`."""
    kind = CVXPY_FUNCTION_NAMES.get(type(atom).__name__, type(atom).__name__)
    if kind == "quad_over_lin" and _get_scalar(atom.args[1]) == 1:
        return "sum_squares"
    if kind == "maximum" and len(atom.args) == 2 and _get_scalar(atom.args[1]) == 0:
        return "pos"
    return "square" if kind == "power" and atom.p.value == 2 else kind


def _simplify(node: cp.Expression) -> cp.Expression:
    """Return `node` without broadcasting and factors of ±1, and a product with ones as a sum."""
    kind = type(node).__name__
    if kind == "Promote":
        return _simplify(node.args[0])
    if kind == "multiply" and _get_scalar(node.args[0]) == 1 and node.args[1].shape == node.shape:
        return _simplify(node.args[1])
    if kind == "multiply" and _get_scalar(node.args[0]) == -1 and node.args[1].shape == node.shape:
        return -node.args[1]
    if kind == "DivExpression" and _get_scalar(node.args[1]) == 1 and node.args[0].shape == node.shape:
        return _simplify(node.args[0])
    if kind == "MulExpression" and node.shape == () and isinstance(ones := node.args[0], cp.Constant):
        return cp.sum(node.args[1]) if _are_equal(ones.value, np.ones(ones.shape)) else node
    return node


def _get_scalar(node: cp.Expression) -> float | None:
    node = _simplify(node)
    return float(node.value) if isinstance(node, cp.Constant) and node.shape == () else None


def _sort_variables(problem: cp.Problem) -> list[cp.Variable]:
    """Return the problem's variables in the order of their creation."""
    return sorted(problem.variables(), key=lambda variable: variable.id)


def _count_nodes(node: cp.Expression) -> int:
    return 1 + sum(map(_count_nodes, _simplify(node).args))


def _are_equal(first: Any, second: Any) -> bool:
    if first.shape != second.shape or sparse.issparse(first) != sparse.issparse(second):
        return False
    if sparse.issparse(first):
        return (first != second).nnz == 0
    return (first.dtype == bool) == (second.dtype == bool) and np.array_equal(first, second)


def _to_identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)


def _format_slice(key: slice) -> str:
    return ":".join(
        "" if each is None else str(each) for each in (key.start, key.stop, key.step)
    ).removesuffix(":")
