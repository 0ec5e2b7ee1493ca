"""The table of `compare` as blocks of HTML."""

from collections.abc import Iterator

import pandas as pd

from convexreg.display.blocks import Block, Table, Text, Verdict

COLUMN_FORMATS = {
    "solver": "",
    "form": "",
    "objective": ".10g",
    "gap": ".1e",
    "seconds": ".3f",
    "verdict": "",
    "agreement": "",
    "note": "",
}


def describe_comparison(table: pd.DataFrame) -> Iterator[Block]:
    """Yield the model, one verdict on the solvers' agreement, and their rows with the skipped ones last."""
    yield Text("heading", "Cross-check")
    if formula := table.attrs.get("formula"):
        yield Text.from_formula(formula)
    yield _describe_agreement(table)
    ordered = table.sort_values("verdict", key=lambda verdicts: verdicts == "skipped", kind="stable")
    caption = "Each solver's own answer. Seconds include any first-time loading"
    yield Table.from_values(caption, COLUMN_FORMATS, ordered[list(COLUMN_FORMATS)].itertuples(index=False))


def _describe_agreement(table: pd.DataFrame) -> Verdict:
    attempted = table[table["verdict"] != "skipped"]
    certified, agreement = attempted[attempted["verdict"] != "failed"], set(table["agreement"])
    if certified.empty:
        text = "The notes say why each solver failed or was skipped."
        return Verdict("failed", "No answer is certified", text)
    if "disagree" in agreement:
        text = "Their objectives differ beyond the tolerance."
        return Verdict("failed", "Certified answers disagree", text)
    objective = certified["objective"].min()
    text = f"{len(certified)} of {len(attempted)} answers are certified, with objective {objective:.7g}."
    if "not unique" in agreement:
        text += (
            " Some reach it with other weights or multipliers: the optimum is not unique, or is very flat."
        )
    headline = "The certified answers agree" if len(certified) > 1 else "One answer is certified"
    return Verdict("kkt" if (certified["verdict"] == "kkt").all() else "optimal", headline, text)
