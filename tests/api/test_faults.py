"""Threads, forks, Ctrl-C, a full disk, and corrupt caches: no data is missing and no global state changes."""

import errno
import inspect
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits
from typer.testing import CliRunner

import convexreg as cr
from convexreg._utils import threads
from convexreg._utils.progress import Progress
from convexreg.cli import app
from convexreg.display.blocks import Picture
from convexreg.estimators import SVC, LassoCV
from convexreg.reporting.drawing import render_pictures
from tests.bank import CONIC_SOLVER_NAMES, MODELS, make_classification, make_data, make_regression

PACKAGE = Path(cr.__file__).parent
X, Y = make_regression()
LABELS, THREE_CLASSES = np.median(Y) < Y, np.digitize(Y, np.quantile(Y, [0.3, 0.6]))
TIMEOUT_SECONDS = 60  # seconds; only a failing test waits so long

OPERATIONS = {
    "ridge": lambda: cr.solve(MODELS["ridge"], X, Y).predict(X),
    "svm": lambda: cr.solve(MODELS["svm, RBF"], X, THREE_CLASSES).decision_function(X),
    "logistic": lambda: cr.solve(MODELS["logistic L1"], X, LABELS).coef,
    "custom": lambda: cr.solve(MODELS["fused"], X, Y).coef,
    "path": lambda: [fit.coef for fit in cr.path(cr.grid(MODELS["lasso"], X, Y, 4), X, Y)],
    "select": lambda: cr.select(cr.grid(MODELS["svm, RBF"], X, LABELS, 2), X, LABELS, n_jobs=2).error,
    "certify": lambda: cr.certify(MODELS["svm"], X, LABELS, coef=np.ones(5)).gap,
    "compare": lambda: cr.compare(MODELS["svm"], X, LABELS, CONIC_SOLVER_NAMES)["objective"],
    "estimators": lambda: [*LassoCV(alphas=4, cv=2).fit(X, Y).coef_, *SVC().fit(X, LABELS).intercept_],
}


def get_blas_thread_counts():
    return {each["filepath"]: each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def get_global_state():
    settings = {name: value for name, value in dict.items(matplotlib.rcParams) if name != "backend"}
    seed = np.random.get_state()
    return get_blas_thread_counts(), list(warnings.filters), settings, np.geterr(), seed[1].tobytes(), seed[2]


@pytest.fixture(scope="module")
def expected():
    return {name: operation() for name, operation in OPERATIONS.items()}


@pytest.fixture(autouse=True)
def two_threads():
    """Set by a thread that then ends: threadpoolctl lets one living thread at a time set limits."""
    with ThreadPoolExecutor(1) as pool:
        limits = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limits.restore_original_limits).result()


def start_python(script, *arguments, cwd=None, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def read_output(process):
    try:
        text = process.communicate(timeout=2 * TIMEOUT_SECONDS)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return text.strip()


def run_in_fork(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(TIMEOUT_SECONDS)


@contextmanager
def hold_in_other_thread(context):
    """Keep another thread inside `context`."""
    entered, release = threading.Event(), threading.Event()

    def hold_context():
        with context:
            entered.set()
            release.wait(TIMEOUT_SECONDS)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold_context)
        assert entered.wait(TIMEOUT_SECONDS)
        try:
            yield
        finally:
            release.set()


# Threads


def test_concurrent_operations_match_serial_results(expected):
    before, names = get_global_state(), [name for name in OPERATIONS if name != "estimators"] * 2
    with ThreadPoolExecutor(4) as pool:
        for name, actual in zip(names, pool.map(lambda name: OPERATIONS[name](), names), strict=True):
            np.testing.assert_allclose(actual, expected[name], rtol=1e-9, atol=1e-12)
    assert get_global_state() == before


def test_limit_blas_threads_restores_after_overlapping_threads():
    before = get_blas_thread_counts()
    with ExitStack() as later, threads.limit_blas_threads():
        later.enter_context(hold_in_other_thread(threads.limit_blas_threads()))
        assert threads.get_thread_count() == 2 and get_blas_thread_counts() != before
    assert get_blas_thread_counts() == before


def test_fit_is_shared_between_threads(expected):
    fit, start = cr.solve(MODELS["svm, RBF"], X, THREE_CLASSES), threading.Barrier(4, timeout=TIMEOUT_SECONDS)

    def predict(_):
        start.wait()
        return fit.decision_function(X), str(fit.certificate)

    with ThreadPoolExecutor(4) as pool:
        for scores, text in pool.map(predict, range(4)):
            np.testing.assert_allclose(scores, expected["svm"], rtol=1e-9, atol=1e-12)
            assert text == str(fit.certificate)


def test_select_in_overlapping_threads_restores_warning_filters():
    """The first thread to silence a metric's warnings is also the first to stop."""
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def select(arrived, awaited):
        def metric(y, z):
            if len(y) < len(Y):
                arrived.set()
                assert awaited.wait(TIMEOUT_SECONDS)
            return np.abs(y - z).max()

        return cr.select([MODELS["ridge"]], X, Y, cv=cr.VFold(2), metric=metric).error

    error = select(alone := threading.Event(), alone)
    before = get_global_state()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(select, first_in, second_in)
        assert first_in.wait(TIMEOUT_SECONDS)
        second = pool.submit(select, second_in, first_out)
        assert first.result() == error
        first_out.set()
        assert second.result() == error
    assert get_global_state() == before


def test_suppress_warnings_is_thread_local():
    with warnings.catch_warnings(action="error"), hold_in_other_thread(threads.suppress_warnings()):
        with threads.suppress_warnings("expected"):
            warnings.warn("expected here", stacklevel=1)
            with pytest.raises(UserWarning):
                warnings.warn("another", stacklevel=1)
        with pytest.raises(UserWarning):
            warnings.warn("expected here", stacklevel=1)


def test_render_picture_in_overlapping_threads_restores_rcparams():
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def draw(arrived, awaited):
        return list(render_pictures([Picture(lambda ax: (arrived.set(), awaited.wait(0.3)), "")]))

    before = get_global_state()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(draw, first_in, second_in)
        assert first_in.wait(TIMEOUT_SECONDS)
        second = pool.submit(draw, second_in, first_out)
        image = first.result()
        first_out.set()
        assert second.result() == image
    assert get_global_state() == before


def test_compare_waits_for_concurrent_numba_import():
    script = """
import sys, threading, time, pandas, convexreg as cr, convexreg.api.solving
def start_compare(event, arguments):
    if event == "import" and arguments[0] == "numba.core.config" and not other.ident:
        other.start()
        time.sleep(0.5)
        print("numba.core.event" in sys.modules)
other = threading.Thread(target=lambda: print(cr.compare.__name__), daemon=True)
sys.addaudithook(start_compare)
import numba
other.join()
"""
    assert read_output(start_python(script)).split() == ["False", "compare"]


def test_progress_keeps_random_state():
    script = """
import random, convexreg._utils.progress as progress
progress.DISPLAY_DELAY_SECONDS, before = 0, random.getstate()
progress.Progress("").update(0.5)
print(random.getstate() == before)
"""
    assert read_output(start_python(script)) == "True"


def test_parallel_map_respects_limit_set_after_first_fit(expected):
    assert threads.get_thread_count() == 2
    with threadpool_limits(1, "blas"):
        workers = threads.parallel_map(lambda _: (time.sleep(0.01), threading.get_ident())[1], range(4))
    assert set(workers) == {threading.get_ident()}


@pytest.fixture
def get_blas_count(monkeypatch):
    """Make OpenBLAS behave as its OpenMP build does: each thread has its own count, 4 at first."""
    local = threading.local()

    def get_count(*_):
        return getattr(local, "count", 4)

    monkeypatch.setattr(OpenBLASController, "_get_threading_layer", lambda _: "openmp")
    monkeypatch.setattr(OpenBLASController, "get_num_threads", get_count)
    monkeypatch.setattr(
        OpenBLASController, "set_num_threads", lambda _, count: setattr(local, "count", count)
    )
    monkeypatch.setattr(threads, "_find_blas", cache(threads._find_blas.__wrapped__))
    if {each["internal_api"] for each in threadpool_info() if each["user_api"] == "blas"} != {"openblas"}:
        pytest.skip("needs OpenBLAS")
    return get_count


def test_limit_blas_threads_is_per_thread_under_openmp(get_blas_count):
    with hold_in_other_thread(threads.limit_blas_threads()):
        assert get_blas_count() == 4
        with threads.limit_blas_threads():
            assert (get_blas_count(), threads.get_thread_count()) == (1, 4)
        assert get_blas_count() == 4


def test_get_thread_count_ignores_other_threads_under_openmp(get_blas_count):
    with hold_in_other_thread(threads.limit_blas_threads()), threadpool_limits(1, "blas"):
        assert threads.get_thread_count() == 1


def test_parallel_map_limits_its_workers_under_openmp(get_blas_count):
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    def get_counts(_):
        barrier.wait()
        return get_blas_count(), threads.get_thread_count()

    with threadpool_limits(3, "blas"):
        assert threads.parallel_map(get_counts, range(2)) == [(1, 3), (1, 3)]
    assert threads._pool().submit(get_blas_count).result() == 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_keeps_the_forking_threads_limit_under_openmp(get_blas_count):
    with hold_in_other_thread(threads.limit_blas_threads()), threadpool_limits(3, "blas"):
        assert run_in_fork(threads.get_thread_count) == 3


# Forks


def run_operations_in_child():
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS / 2)
    threads.parallel_map(lambda _: barrier.wait(), range(2))
    return {name: operation() for name, operation in OPERATIONS.items()}, get_blas_thread_counts()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_child_has_own_threads_and_original_blas_limit(expected):
    before = get_blas_thread_counts()
    with hold_in_other_thread(threads.limit_blas_threads()):
        assert get_blas_thread_counts() != before
        actual, blas = run_in_fork(run_operations_in_child)
    assert blas == before
    for name in OPERATIONS:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-9, atol=1e-12)


# Ctrl-C


def count_calls(operation, interrupt_at=None):
    """Return how many of convexreg's functions this thread enters, or interrupt call `interrupt_at`."""
    count, directory = 0, str(PACKAGE)

    def trace(frame, *_):
        nonlocal count
        file = frame.f_code.co_filename
        is_generator = (
            frame.f_code.co_flags & inspect.CO_GENERATOR
        )  # perhaps to be closed, which ignores errors
        if file.startswith(directory) and not is_generator and not file.endswith("threads.py"):
            count += 1
            if count == interrupt_at:
                raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        operation()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("name", ["ridge", "logistic", "custom", "path", "certify", "compare", "estimators"])
def test_keyboard_interrupt_keeps_global_state(name, expected):
    before = get_global_state()
    for call in np.linspace(1, count_calls(OPERATIONS[name]), 8, dtype=int):
        with pytest.raises(KeyboardInterrupt) as caught:  # as a notebook keeps the traceback and its frames
            count_calls(OPERATIONS[name], call)
        assert get_global_state() == before, caught
    np.testing.assert_allclose(OPERATIONS[name](), expected[name], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("entry_point", ["solve", "select", "LassoCV"])
def test_keyboard_interrupt_cancels_worker_threads(entry_point, expected, monkeypatch):
    running_threads, finished = set(), []

    def run_until_interrupted(*_, **__):
        running_threads.add(name := threading.get_ident())
        try:
            with threads.limit_blas_threads(), Progress("") as bar:
                sends_signal = threading.current_thread() is not threading.main_thread() and first.acquire(
                    False
                )
                for tick in range(1000):
                    if sends_signal and tick % 400 == 10:  # again, should the interpreter drop the first
                        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                    time.sleep(0.01)
                    bar.show_gap(1.0, 1e-6)
            finished.append(name)
        finally:
            running_threads.discard(name)

    first, before = threading.Lock(), get_blas_thread_counts()
    monkeypatch.setattr("convexreg.driver.attempts.SolveLoop.run", run_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        if entry_point == "solve":
            cr.solve(MODELS["svm, RBF"], np.resize(X, (3000, X.shape[1])), np.resize(THREE_CLASSES, 3000))
        elif entry_point == "select":
            cr.select([MODELS["fused"]], X, Y, n_jobs=2)
        else:
            monkeypatch.setattr("convexreg.estimators.lasso_cv.solve_batch", run_until_interrupted)
            LassoCV(n_jobs=2).fit(X, Y)
    assert (running_threads, finished, get_blas_thread_counts()) == (set(), [], before)


def test_keyboard_interrupt_propagates_from_osqp(monkeypatch):
    """Signals come throughout the solver's first call, and only those that it takes over count."""
    from cvxpy.reductions.solvers.solving_chain import SolvingChain

    original, calls = SolvingChain.solve_via_data, []

    def solve_under_signals(*arguments, **options):
        calls.append(done := threading.Event())

        def send_signals():
            while not done.wait(0.001):
                os.kill(os.getpid(), signal.SIGINT)

        before = signal.signal(signal.SIGINT, signal.SIG_IGN)
        (other := threading.Thread(target=send_signals)).start()
        try:
            return original(*arguments, **options)
        finally:
            done.set()
            other.join()
            signal.signal(signal.SIGINT, before)

    monkeypatch.setattr(SolvingChain, "solve_via_data", solve_under_signals)
    with pytest.raises(KeyboardInterrupt):
        cr.solve(cr.svm(100), *make_classification(1500, 60), solver="osqp")
    assert len(calls) == 1


def test_keyboard_interrupt_propagates_from_ecos(monkeypatch):
    ecos = pytest.importorskip("ecos")
    original = ecos.solve

    def interrupted(*arguments, **options):
        result = original(*arguments, **options)
        result["info"]["exitFlag"] = -4  # ECOS_SIGINT
        return result

    monkeypatch.setattr(ecos, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cr.solve(cr.svm(1), X, LABELS, solver="ecos")


def test_sigint_handler_is_restored_after_concurrent_conic_solves():
    rows = make_classification(400, 20)
    with ThreadPoolExecutor(2) as pool:
        for solver in CONIC_SOLVER_NAMES:
            list(pool.map(lambda name: cr.solve(cr.svm(1), *rows, solver=name, strict=False), [solver] * 4))
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def test_save_interrupted_keeps_old_file(tmp_path, monkeypatch):
    file, fit = tmp_path / "model", cr.solve(MODELS["svm, RBF"], X, LABELS)
    file.write_bytes(b"old")

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    for step in "shutil.copymode", "json.dumps", "numpy.save", "os.fsync", "pathlib.Path.replace":
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(step, interrupt)
            cr.save(fit, file)
        assert file.read_bytes() == b"old" and list(tmp_path.iterdir()) == [file]


# Files


@contextmanager
def simulate_full_disk(max_bytes):
    """No file may grow past `max_bytes` bytes. Python ignores the signal, so the write fails instead."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("write", [cr.save, cr.report])
def test_save_and_report_on_full_disk_keep_and_name_old_file(write, tmp_path):
    file, fit = tmp_path / "file", cr.solve(MODELS["ridge"], X, Y)
    write(fit, file)
    whole = file.read_bytes()
    for max_bytes in 0, len(whole) // 2, len(whole) - 1:
        with pytest.raises(OSError) as caught, simulate_full_disk(max_bytes):
            write(fit, file)
        assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(file))
        assert file.read_bytes() == whole and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("source", ["file", "directory"])
def test_predict_command_on_full_disk_leaves_no_partial_output(source, tmp_path):
    table, rows = pd.DataFrame(X, columns=list("abcde")).assign(y=Y), tmp_path / "rows.parquet"
    table.to_parquet(rows)
    model, target = str(tmp_path / "model"), tmp_path / "out" / "predictions"
    assert not CliRunner().invoke(app, ["fit", str(rows), "--target=y", "--lam=1", "--save", model]).exit_code
    if source == "directory":
        pytest.importorskip("dask.dataframe")
        (rows := tmp_path / "rows").mkdir()
        table.to_parquet(rows / "0.parquet")
    target.parent.mkdir()
    command = ["predict", model, str(rows), "--output", str(target)]
    with simulate_full_disk(100):
        result = CliRunner().invoke(app, command)
    assert result.exit_code == 2 and f"{target}: " in result.stderr
    assert not list(target.parent.iterdir())
    assert CliRunner().invoke(app, command).exit_code == 0
    assert len((pd.read_csv if source == "file" else pd.read_parquet)(target)) == len(X)


def test_load_rejects_file_with_missing_member(tmp_path):
    cr.save(cr.solve(MODELS["svm, RBF"], X, THREE_CLASSES), tmp_path / "whole")
    with zipfile.ZipFile(tmp_path / "whole") as whole:
        for missing in whole.namelist():
            with zipfile.ZipFile(tmp_path / "part", "w") as part:
                for name in set(whole.namelist()) - {missing}:
                    part.writestr(name, whole.read(name))
            with pytest.raises(cr.InputError, match=r"damaged|not a convexreg"):
                cr.load(tmp_path / "part")


# Arrays


def make_read_only(array):
    array = array.view()
    array.flags.writeable = False
    return array


def make_strided(array):
    return make_read_only(np.repeat(array[::-1], 2, axis=0)[::-2])


def make_read_only_sparse(array):
    matrix = sparse.csr_array(array)
    matrix.data, matrix.indices, matrix.indptr = map(
        make_read_only, (matrix.data, matrix.indices, matrix.indptr)
    )
    return matrix


@pytest.mark.parametrize(
    "convert",
    [make_read_only, make_strided, lambda X: make_read_only(np.asfortranarray(X)), make_read_only_sparse],
)
@pytest.mark.parametrize("name", ["L2 ball, no intercept", "lasso", "logistic L1", "svm, RBF", "fused"])
def test_solve_and_select_accept_read_only_and_strided_arrays(convert, name):
    model = MODELS[name]
    X, y = make_data(model)

    def compute_results(X, y, weights):
        fit = cr.solve(model, X, y, sample_weight=weights)
        selection = cr.select([model], X, y, sample_weight=weights, cv=cr.VFold(2))
        return [fit.objective, selection.error, *fit.decision_function(X)]

    weights = np.linspace(1, 2, len(y))
    assert compute_results(convert(X), make_strided(y), make_strided(weights)) == pytest.approx(
        compute_results(X, y, weights), abs=1e-4
    )


# The JIT cache

LOOP = """
from convexreg._utils.jit import jit

@jit
def scaled(x):
    return {} * x
"""
CALL = "import loop; print(loop.scaled(3), loop.scaled(0.25), len(loop.scaled.stats.cache_hits))"


@pytest.fixture
def call(tmp_path):
    """Starts a process that calls a compiled function with two types, and counts the cache hits."""
    (tmp_path / "loop.py").write_text(LOOP.format(2))
    environment = {"PYTHONPATH": str(PACKAGE.parent), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    return lambda first="": start_python(
        first + CALL, cwd=tmp_path, PYTHONDONTWRITEBYTECODE="1", **environment
    )


def test_jit_cache_is_filled_by_concurrent_processes(call, tmp_path):
    for process in [call(), call(), call("import loop; loop.scaled(0.25); ")]:
        assert read_output(process).startswith("6 0.5")
    assert read_output(call()).startswith("6 0.5")
    one, other = sorted(tmp_path.rglob("*.nbc"))[:2]
    shutil.copy(one, other)  # the state after two processes race for one file number
    assert read_output(call()) == "6 0.5 1"
    assert read_output(call()) == "6 0.5 2"


def test_jit_recompiles_if_cache_is_full_or_corrupt(call, tmp_path):
    assert read_output(call()) == "6 0.5 0"
    (tmp_path / "loop.py").write_text(LOOP.format(20))
    max_bytes = (
        2 * next(tmp_path.rglob("*.nbi")).stat().st_size
    )  # for the new index, but not for the new code
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_bytes}, {max_bytes})); "
    assert read_output(call(limit)) == "60 5.0 0"
    assert read_output(call()) == "60 5.0 0"
    for pattern in "*.nbc", "*.nbi":
        for file in tmp_path.rglob(pattern):
            file.write_bytes(file.read_bytes()[:40])
        assert read_output(call()) == "60 5.0 0"
    assert read_output(call()) == "60 5.0 2"


def test_jit_works_without_writable_directory(tmp_path):
    """Permissions do not stop root, so a file stands where each cache directory would go."""
    shutil.copytree(PACKAGE, tmp_path / "convexreg", ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(tmp_path.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    script = """
import convexreg as cr
fit = cr.solve(cr.Model(cr.Squared(), cr.L2(1), kernel=cr.RBF(1)), [0, 1, 2], [0, 1, 4])
print(fit.certificate.verdict, cr.__file__)
"""
    unwritable = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    assert (
        read_output(start_python(script, cwd=tmp_path, **unwritable))
        == f"optimal {tmp_path}/convexreg/__init__.py"
    )
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("extension", ["zip", "whl"])
def test_import_from_an_archive(tmp_path, extension):
    archive = tmp_path / f"package.{extension}"
    with zipfile.ZipFile(archive, "w") as stream:
        for file in PACKAGE.rglob("*.py"):
            stream.write(file, file.relative_to(PACKAGE.parent))
    script = """
import numpy as np
from convexreg.operators import _numba
print(_numba.score_rows(np.array([[1.0, 2.0]]), np.array([0]), np.array([3.0, 4.0, 5.0])), _numba.__file__)
print(len(_numba.score_rows.stats.cache_hits))
"""
    environment = {"PYTHONPATH": str(archive), "XDG_CACHE_HOME": str(tmp_path)}
    for cache_hits in (0, 1) if extension == "zip" else (0,):  # numba caches only a file named .zip
        expected = f"[16.] {archive}/convexreg/operators/_numba.py\n{cache_hits}"
        assert read_output(start_python(script, cwd=tmp_path, **environment)) == expected


def test_jit_cache_is_invalidated_by_change_in_another_file(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "convexreg", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "caller.py").write_text(
        "from convexreg._utils.jit import jit\nfrom convexreg.helper import get_factor\n"
        "@jit\ndef scale(x):\n    return get_factor(x) * x\n"
    )
    for factor in 2, 3:
        (package / "helper.py").write_text(
            "from convexreg._utils.jit import jit_overload\n"
            f"@jit_overload()\ndef get_factor(x):\n    return lambda x: {factor}\n"
        )
        script = "from convexreg.caller import scale; print(scale(5))"
        assert read_output(start_python(script, cwd=tmp_path, PYTHONDONTWRITEBYTECODE="1")) == str(5 * factor)
