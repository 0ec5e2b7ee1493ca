"""A Certificate as blocks of HTML. That class imports this module, so its instances are typed as Any."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from convexreg.display.blocks import Block, Table, Text, Verdict
from convexreg.errors import InputError


def describe_certificate(certificate: Any) -> Iterator[Block]:
    """Yield the verdict and the tables of `certificate`, under a heading."""
    yield Text("heading", "Certificate")
    yield describe_verdict(certificate)
    yield from describe_conditions(certificate)


def describe_verdict(certificate: Any) -> Verdict:
    """Return the verdict in words that claim no more than `certificate` proves."""
    if not certificate.ok:
        failures = certificate.summary().removeprefix("failed: ")
        return Verdict("failed", "Not certified", f"This answer is not proved to be optimal: {failures}.")
    feasibility = f"This answer meets the constraints, and its objective is {certificate.primal:.10g}."
    if certificate.verdict == "kkt":
        return Verdict("kkt", "The optimality conditions hold", f"{feasibility} {_explain_kkt(certificate)}")
    source = "The search over subsets found" if certificate.basis == "search" else "Duality proves"
    text = (
        f"{feasibility} {source} that no answer can be below {certificate.dual:.10g}. The relative gap is "
        f"{certificate.gap:.1e}, within the tolerance of {certificate.tol:g}."
    )
    return Verdict("optimal", "Certified optimal", text)


def _explain_kkt(certificate: Any) -> str:
    if certificate.basis == "residuals":
        return (
            f"The KKT residuals and the gap of {certificate.gap:.1e} are within {certificate.tol:g}. "
            "The dual point is feasible only to that tolerance, so its value is not a proven bound."
        )
    return (
        "No lower bound is known for this problem, so there is no duality gap. Instead, a proximal step from "
        f"these weights gains less than {certificate.tol:g} of the objective."
    )


def describe_path_verdict(certificates: Sequence[Any]) -> Verdict:
    """Return one verdict for the certificates of a path."""
    count = len(certificates)
    if failed := [index for index, certificate in enumerate(certificates) if not certificate.ok]:
        text = f"The first is fit {failed[0]}, which {certificates[failed[0]].summary()}."
        return Verdict("failed", f"{len(failed):,} of {count:,} fits are not certified", text)
    if unbounded_count := sum(certificate.verdict == "kkt" for certificate in certificates):
        text = f"{unbounded_count:,} of them have no duality gap: no lower bound is known for their problem."
        return Verdict("kkt", f"The optimality conditions hold for all {count:,} fits", text)
    max_gap = max(certificate.gap for certificate in certificates)
    return Verdict("optimal", f"All {count:,} fits are certified optimal", f"The worst gap is {max_gap:.1e}.")


def describe_conditions(certificate: Any) -> Iterator[Table]:
    """Yield the table of KKT conditions, and for an SVM that keeps its rows, their summary by position."""
    rows = ((name, value.residual, value.location) for name, value in certificate.conditions.items())
    formats = {"condition": "", "residual": ".1e", "worst": ""}
    yield Table.from_values("KKT conditions, as residuals free of units", formats, rows)
    with suppress(InputError):
        yield _build_margin_table(certificate.table())


def _build_margin_table(frame: Any) -> Table:
    summary = frame.groupby("position").agg(
        row_count=("alpha", "size"),
        min_alpha=("alpha", "min"),
        max_alpha=("alpha", "max"),
        min_margin=("margin", "min"),
        max_margin=("margin", "max"),
    )
    formats = {"position": "", "rows": ","}
    formats |= dict.fromkeys(["least α", "largest α", "least y·z", "largest y·z"], ".4g")
    positions = [position for position in ("outside", "on", "inside") if position in summary.index]
    rows = summary.loc[positions].itertuples()
    return Table.from_values("Rows outside, on and inside the margin", formats, rows)
