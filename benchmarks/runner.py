"""Time our call and its peers' in one process, and grade each result by the certificate."""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

MAX_REPEATS = 15
SECONDS_PER_IMPLEMENTATION = 1.5


@dataclass
class Implementation:
    run: Callable[[], Any]
    gap: Callable[[Any], float] | None = None  # the certificate's gap for what `run` returned
    seconds: Callable[[Any], float] | None = None  # for a peer that times itself
    prepare: Callable[[], Any] | None = None  # runs first, and is not timed


@dataclass
class BenchmarkCase:
    name: str
    ours: Implementation
    peers: dict[str, Implementation]
    target_ratio: float  # the least ratio of the fastest peer's time to ours
    unranked_peers: dict[str, Implementation] = field(default_factory=dict)  # they solve an easier problem


@cache
def report_skipped(peer: str, reason: str) -> None:
    """Print once, on stderr, why `peer` is missing from the tables."""
    print(f"Skipping {peer}: {reason}.", file=sys.stderr)


def measure_time(
    implementation: Implementation, warm_up: bool = False, min_seconds: float = SECONDS_PER_IMPLEMENTATION
) -> tuple[float, str]:
    """Return the best time of the runs that start within `min_seconds`, and that time and the gap as text."""
    times: list[float] = []
    with warnings.catch_warnings(action="ignore"):
        if implementation.prepare:
            implementation.prepare()
        if warm_up:
            implementation.run()
        time.sleep(min(min_seconds, 0.2))  # lets idle BLAS and OpenMP threads stop spinning
        deadline = time.perf_counter() + min_seconds
        while not times or (time.perf_counter() < deadline and len(times) < MAX_REPEATS):
            start = time.perf_counter()
            result = implementation.run()
            times.append(
                implementation.seconds(result) if implementation.seconds else time.perf_counter() - start
            )
        gap = f" ({implementation.gap(result):.0e})" if implementation.gap else ""
    best = min(times)
    return best, (f"{best:.3g} s" if best >= 1 else f"{1e3 * best:.3g} ms") + gap


HEADER = (
    "| Work | Ours (gap) | Fastest peer (gap) | Ratio | Target | Other peers |\n|---|---|---|---|---|---|"
)


def run_case(case: BenchmarkCase, skip_peers: bool) -> str:
    """Return a row of the Markdown table that starts with `HEADER`."""
    ours, our_text = measure_time(case.ours, warm_up=True)
    if skip_peers or not case.peers:
        return f"| {case.name} | {our_text} | | | | |"
    (fastest, fastest_text), *others = sorted(
        (seconds, f"{name} {text}")
        for name, peer in case.peers.items()
        for seconds, text in [measure_time(peer)]
    )
    other_texts = [text for _, text in others] + [
        f"{name} {measure_time(peer)[1]}" for name, peer in case.unranked_peers.items()
    ]
    ratio = f"{fastest / ours:.3g}x" + (" **short**" if fastest / ours < case.target_ratio else "")
    cells = case.name, our_text, fastest_text, ratio, f"{case.target_ratio:g}x", "; ".join(other_texts)
    return f"| {' | '.join(cells)} |"
