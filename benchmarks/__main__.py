import argparse
import re
from pathlib import Path

from benchmarks import cvxpy_problems, glm, memory, penalized, runner, shapes, svm, validation

SUITES = {
    "kernel": svm.build_kernel_cases,
    "linear": svm.build_linear_cases,
    "paths": penalized.build_path_cases,
    "balls": penalized.build_ball_cases,
    "logistic": penalized.build_logistic_cases,
    "glm": glm.build_cases,
    "subsets": penalized.build_subset_cases,
    "conic": penalized.build_conic_cases,
    "cvxpy": cvxpy_problems.build_cases,
    "selection": validation.build_cases,
    "shapes": shapes.build_cases,
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Prints Markdown tables of timings.")
parser.add_argument("data", type=Path, help="the directory of public data sets")
parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}, memory (default: all)")
parser.add_argument("--only", default="", help="a regular expression for the rows to run")
parser.add_argument("--alone", action="store_true", help="time no peers")
arguments = parser.parse_args()
if not (arguments.data / "bench").is_dir():
    parser.error(f"{arguments.data} has no directory bench/; docs/benchmarks.md lists the files needed")

for suite in arguments.suites or [*SUITES, "memory"]:
    print(f"\n### {suite}\n", flush=True)
    if suite == "memory":
        print(memory.measure_peak_memory())
        continue
    print(runner.HEADER)
    for case in SUITES[suite](arguments.data):
        if re.search(arguments.only, case.name):
            print(runner.run_case(case, arguments.alone), flush=True)
