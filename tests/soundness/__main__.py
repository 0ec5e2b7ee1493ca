"""Run the soundness checks and print their tables in Markdown. The exit status is 1 if any check fails."""

import argparse
import sys
from collections import Counter

from joblib import Parallel, delayed

from tests.soundness.cases import FAMILIES, draw_case
from tests.soundness.trial import Outcome, run_trial

TRIAL_TIMEOUT_SECONDS = 600


def format_verdict_table(outcomes: list[Outcome]) -> str:
    lines = ["| Problems | Count | Certified | Reported as not certified |", "|---|---|---|---|"]
    solvable = [outcome for outcome in outcomes if outcome.verdict != "no minimizer"]
    groups = {
        "All": solvable,
        "Ordinary scales": [outcome for outcome in solvable if not outcome.is_extreme],
        "Extreme scales": [outcome for outcome in solvable if outcome.is_extreme],
        "Of all, kernels beyond float64": [outcome for outcome in solvable if not outcome.is_resolved],
        "Of all, the others": [outcome for outcome in solvable if outcome.is_resolved],
    }
    for name, group in groups.items():
        if group:
            count = sum(outcome.verdict == "certified" for outcome in group)
            lines.append(f"| {name} | {len(group):,} | {count / len(group):.2%} | {len(group) - count} |")
    return "\n".join([*lines, f"| No minimizer, and reported so | {len(outcomes) - len(solvable)} | | |"])


def format_peer_table(outcomes: list[Outcome]) -> str:
    lines = [
        "| Peer | Scales | Problems | Missed with a warning or error | Missed silently |",
        "|---|---|---|---|---|",
    ]
    for peer in "scikit-learn", "cvxpy":
        for name, is_extreme in ("ordinary", False), ("extreme", True):
            results = (outcome.peers.get(peer) for outcome in outcomes if outcome.is_extreme == is_extreme)
            if counts := Counter(filter(None, results)):
                fractions = (f"{counts[kind] / counts.total():.1%}" for kind in ("warned", "silently wrong"))
                lines.append(f"| {peer} | {name} | {counts.total():,} | {' | '.join(fractions)} |")
    return "\n".join(lines)


def parse_seeds(text: str) -> range:
    """Return the seeds of FIRST:STOP, where STOP is excluded."""
    try:
        first, stop = map(int, text.split(":"))
    except ValueError:
        first = stop = 0
    if not 0 <= first < stop:
        raise argparse.ArgumentTypeError(f"expected FIRST:STOP with 0 ≤ FIRST < STOP, not {text!r}")
    return range(first, stop)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.soundness", description=__doc__)
    parser.add_argument(
        "--seeds", type=parse_seeds, default=range(10_000), help="FIRST:STOP (default 0:10000)"
    )
    parser.add_argument("--family", choices=FAMILIES, default="core", help="the kind of problems to draw")
    parser.add_argument("--jobs", type=int, default=-1, help="the number of processes (default: all cores)")
    arguments = parser.parse_args()

    outcomes, seeds = [], arguments.seeds
    timeout = None if arguments.jobs == 1 else TRIAL_TIMEOUT_SECONDS  # one process cannot enforce it
    parallel = Parallel(arguments.jobs, return_as="generator", timeout=timeout)
    for outcome in parallel(delayed(run_trial)(seed, arguments.family) for seed in seeds):
        outcomes.append(outcome)
        if outcome.errors or (outcome.verdict == "uncertified" and outcome.is_resolved):
            heading = f"{outcome.seed}: {draw_case(outcome.seed, arguments.family)}"
            print(heading, *outcome.errors or [outcome.note], sep="\n  ", flush=True)

    references = Counter(name for outcome in outcomes for name in outcome.references)
    error_count = sum(len(outcome.errors) for outcome in outcomes)
    heading = f"Seeds {seeds[0]:,} to {seeds[-1]:,} of the {arguments.family} family"
    print(heading, format_verdict_table(outcomes), format_peer_table(outcomes), sep="\n\n")
    print("\nConfirmed by", ", ".join(f"{name} {count:,}" for name, count in references.most_common()))
    print(f"Errors: {error_count}. The longest solve took {max(each.seconds for each in outcomes):.1f} s.")
    return int(error_count > 0)


if __name__ == "__main__":
    sys.exit(main())
