"""Break the certificate one condition at a time, as mutations.txt lists, and verify that a test fails.

Each mutation is applied in a fork of a process that has passed the tests, so no source file is changed.
mutations.txt records the test that catches each, and by default only those tests are run.
"""

import argparse
import gc
import os
import signal
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest
from _pytest.runner import runtestprotocol

DIRECTORY = Path(__file__).parent
LIST_PATH = DIRECTORY / "mutations.txt"
TEST_PATHS = [DIRECTORY, DIRECTORY.parent / "model_selection" / "test_leave_one_out.py"]
ARROW, TEST_MARKER = "  =>  ", "  #  "
TIMEOUT_SECONDS = 300


class Mutation(NamedTuple):
    module_name: str  # relative to convexreg.certificate, or to convexreg if it has a dot
    old: str
    new: str
    test_name: str = ""  # of the test function that catches it

    @property
    def module(self):
        package = "convexreg" if "." in self.module_name else "convexreg.certificate"
        return import_module(f"{package}.{self.module_name}")

    def read_source(self) -> str:
        return Path(self.module.__file__).read_text(encoding="utf-8")

    def find_line(self) -> tuple[str, int]:
        return self.module.__file__, self.read_source().partition(self.old)[0].count("\n") + 1

    def compile_source(self):
        source = self.read_source()
        if source.count(self.old) != 1:
            raise LookupError(f"{self} matches the source {source.count(self.old)} times, not once")
        return compile(source.replace(self.old, self.new), self.module.__file__, "exec")

    def apply(self):
        """Execute the mutated source in the module, and update the names that others imported from it."""
        namespace = vars(self.module)
        originals = {name: value for name, value in namespace.items() if not name.startswith("__")}
        exec(self.compile_source(), namespace)
        for module in [each for name, each in sys.modules.items() if name.startswith(("convexreg", "tests"))]:
            for name, original in originals.items():
                if name in vars(module) and vars(module)[name] is original:
                    setattr(module, name, namespace[name])

    def __str__(self):
        return f"[{self.module_name}] {self.old}{ARROW}{self.new}"


def parse_lines() -> Iterator[str | Mutation]:
    """Yield each line of the list, as a Mutation if it is one."""
    module_name = ""
    for line in LIST_PATH.read_text(encoding="utf-8").splitlines():
        if ARROW in line:
            change, _, test_name = line.partition(TEST_MARKER)
            yield Mutation(module_name, *change.split(ARROW), test_name)
        else:
            module_name = line.strip("[]") if line.startswith("[") else module_name
            yield line


def read_mutations() -> list[Mutation]:
    return [line for line in parse_lines() if isinstance(line, Mutation)]


def record_test_name(mutation: Mutation, test_name: str) -> None:
    lines = []
    for line in parse_lines():
        if isinstance(line, Mutation):
            name = test_name if line == mutation else line.test_name
            line = f"{line.old}{ARROW}{line.new}" + (f"{TEST_MARKER}{name}" if name else "")
        lines.append(f"{line}\n")
    LIST_PATH.write_text("".join(lines), encoding="utf-8")


def is_failing(item) -> bool:
    return any(report.failed for report in runtestprotocol(item, log=False))


@contextmanager
def record_lines() -> Iterator[set[tuple[str, int]]]:
    """Collect the file and the number of each line that is executed."""
    lines, monitoring, tool = set(), sys.monitoring, sys.monitoring.COVERAGE_ID

    def record_line(code, number):
        lines.add((code.co_filename, number))
        return monitoring.DISABLE

    monitoring.use_tool_id(tool, "mutations")
    monitoring.register_callback(tool, monitoring.events.LINE, record_line)
    monitoring.set_events(tool, monitoring.events.LINE)
    monitoring.restart_events()
    try:
        yield lines
    finally:
        monitoring.free_tool_id(tool)


def interleave_by_function(items):
    """Put one case of each test function first, since the cases of one function tend to fail together."""
    counts = Counter()

    def count_case(item):
        counts[item.originalname] += 1
        return counts[item.originalname]

    return sorted(items, key=count_case)


def find_failing_test(mutation: Mutation, items) -> str:
    """Return the name of the first of `items` that fails under `mutation`. A crash or a timeout gives ""."""
    sys.stdout.flush()
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the other threads are idle
        child = os.fork()
    if child:
        os.close(writer)
        with os.fdopen(reader) as stream:
            test_name = stream.read()
        os.waitpid(child, 0)
        return test_name
    try:
        signal.alarm(TIMEOUT_SECONDS)
        mutation.apply()
        os.write(writer, next((item.originalname for item in items if is_failing(item)), "").encode())
    finally:
        os._exit(0)


class MutationRunner:
    """A pytest plugin that replaces the test loop."""

    def __init__(self, mutations: list[Mutation], search_seconds: float | None) -> None:
        self.mutations, self.search_seconds, self.error = mutations, search_seconds, "No test was run."

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session) -> bool:
        if session.testsfailed:
            self.error = "The tests could not be collected."
        else:
            self.error = self.run_mutations(session.items)
        return True

    def run_mutations(self, items) -> str | None:
        recorded = {mutation.test_name for mutation in self.mutations}
        if self.search_seconds is None:
            items = [item for item in items if item.originalname in recorded]
        mutated_lines = {mutation.find_line() for mutation in self.mutations}
        seconds, coverage = {}, {}
        for item in items:
            start_time = time.process_time()
            with record_lines() as lines:
                if is_failing(item):
                    return f"{item.nodeid} fails without a mutation."
            seconds[item], coverage[item] = time.process_time() - start_time, lines & mutated_lines
        gc.freeze()  # or each fork would copy pages for the garbage collector

        def select_items(test_name):
            return [item for item in items if item.originalname == test_name]

        first = self.mutations[0]
        if find_failing_test(first._replace(new=first.old), select_items(first.test_name) or items[:50]):
            return "A test fails under a mutation that changes nothing."
        candidates = [item for item in items if seconds[item] <= (self.search_seconds or -1)]
        candidates = interleave_by_function(sorted(candidates, key=seconds.get))
        survivor_count = 0
        for mutation in self.mutations:
            line = mutation.find_line()
            covering = [item for item in candidates if line in coverage[item]] or candidates
            test_name = find_failing_test(mutation, select_items(mutation.test_name) + covering)
            if not test_name:
                survivor_count += 1
                print("Survived:", mutation)
            elif test_name != mutation.test_name:
                record_test_name(mutation, test_name)
        print(f"{len(self.mutations) - survivor_count} of {len(self.mutations)} mutations were caught.")
        return "Add a test for each survivor, and record it with --search." if survivor_count else None


def main() -> str | None:
    parser = argparse.ArgumentParser("python -m tests.certificate.mutations", description=__doc__)
    parser.add_argument("words", nargs="*", help='run only the mutations that contain one, such as "[bound]"')
    parser.add_argument("--new", action="store_true", help="run only the mutations without a recorded test")
    parser.add_argument(
        "--search",
        nargs="?",
        type=float,
        const=TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="also try the other tests that reach the line within this time, and record the one that fails",
    )
    arguments = parser.parse_args()
    mutations = [
        mutation
        for mutation in read_mutations()
        if any(word in str(mutation) for word in arguments.words or [""])
        and not (arguments.new and mutation.test_name)
    ]
    if not mutations:
        return "No mutation matches."
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ["DASK_SCHEDULER"] = "synchronous"  # a fork would wait forever on its parent's thread pool
    runner = MutationRunner(mutations, arguments.search)
    options = ["-q", "--tb=no", "-p", "no:cacheprovider", f"--ignore={DIRECTORY / 'test_mutations.py'}"]
    pytest.main([*options, *map(str, TEST_PATHS)], [runner])
    return runner.error


if __name__ == "__main__":
    sys.exit(main())
