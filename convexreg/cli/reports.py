"""`--report`. The libraries that draw and write a page are imported only when one is requested."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convexreg.cli.job import Job, Validation
from convexreg.display.blocks import Verdict
from convexreg.model_selection.result import Selection
from convexreg.results.fit import Fit

if TYPE_CHECKING:
    from convexreg.reporting.pages import Chapter


def write_job_report(job: Job, results: list[Any], validation: Validation | None, path: Path) -> None:
    """Write the report of `fit` or `compare`. The first of `results` is a Fit, a Selection or a Model."""
    from convexreg.reporting.contents import TrainingRows, describe_table_notes
    from convexreg.reporting.pages import Chapter, write_page

    results = [_name_features(result, job.schema.get_feature_names_out()) for result in results]
    rows = TrainingRows(
        job.X, job.y, job.sample_weight, validation.scores[0].baseline if validation else None
    )
    chapter = Chapter.from_result(job.file.name, results, rows, [f"{job.describe_size()}."])
    chapter.blocks.extend(describe_table_notes(job.notes))
    write_page([chapter], path)


def _name_features(result: Any, names: list[str]) -> Any:
    """Return `result` with the schema's feature `names`, which a sparse X does not carry."""
    if isinstance(result, Selection):
        return replace(result, fit=_name_features(result.fit, names))
    if isinstance(result, Fit):
        return replace(result, pipeline=replace(result.pipeline, input_names=names))
    return result


def build_problem_chapter(
    file: Path, docstring: str | None, results: list[Any], X: Any, y: Any, sample_weight: Any
) -> Chapter:
    """Return the chapter of a problem file that was solved."""
    from convexreg.reporting.contents import TrainingRows
    from convexreg.reporting.pages import Chapter

    return Chapter.from_result(file.name, results, TrainingRows(X, y, sample_weight), [docstring or ""])


def build_error_chapter(file: Path, error: Exception) -> Chapter:
    """Return the chapter of a problem file that ended in `error`."""
    from convexreg.reporting.pages import Chapter

    return Chapter(file.name, [Verdict("failed", "Not solved", str(error))])
