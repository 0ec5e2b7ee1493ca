"""The Makefile's choice of interpreter, and the check that the GPU's files stay valid on Python 3.12."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run_make(tmp_path):
    for name in "Makefile", ".python-version", "pyproject.toml":
        shutil.copy(ROOT / name, tmp_path)

    def run(*arguments):
        command, environment = ["make", *arguments], os.environ | {"MAKEFLAGS": ""}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def write_executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("target", ["demo", "test"])
def test_make_stops_without_the_interpreter(run_make, tmp_path, target):
    result = run_make(target, f"PYTHON={tmp_path / 'missing'}")
    assert result.returncode and "uv python install" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_make_stops_on_another_version(run_make, tmp_path):
    (tmp_path / ".python-version").write_text("3.1\n")
    result = run_make("demo", f"PYTHON={sys.executable}")
    assert result.returncode and "Python 3.1 is required" in result.stderr


def test_make_recreates_only_another_interpreters_environment(run_make, tmp_path):
    (tmp_path / ".python-version").write_text("{}.{}\n".format(*sys.version_info))
    write_executable(tmp_path / ".venv/bin/python", "echo 3.11.7")
    (tmp_path / ".venv/pyvenv.cfg").touch()
    stamp = tmp_path / ".venv/installed"
    for expected_to_survive in False, True:
        stamp.touch()
        assert run_make(".venv/pyvenv.cfg", f"PYTHON={sys.executable}").returncode == 0
        assert stamp.exists() == expected_to_survive


def test_make_demo_continues_if_ecos_does_not_build(run_make, tmp_path):
    write_executable(tmp_path / ".venv/bin/python", 'case "$*" in *ecos*) exit 1;; esac')
    write_executable(tmp_path / ".venv/bin/convexreg", "echo solved")
    (tmp_path / ".venv/pyvenv.cfg").touch()
    result = run_make("demo", "PYTHON=.venv/bin/python")
    assert result.returncode == 0 and "solved" in result.stdout and "Skipping ecos" in result.stderr
    assert not (tmp_path / ".venv/compiled-ecos").exists()


@pytest.mark.parametrize(
    "file", ["convexreg/operators/kernel/device.py", "tests/operators/test_device.py", "benchmarks/gpu.py"]
)
@pytest.mark.parametrize(
    "source",
    [
        "try:\n    pass\nexcept KeyError, OSError:\n    raise\n",
        "class Node:\n    def copy(self) -> Node: ...\n",
        "from typing import TYPE_CHECKING\n\nif TYPE_CHECKING:\n    from os import PathLike\n\nx: PathLike\n",
    ],
    ids=["syntax", "forward reference", "typing-only import"],
)
def test_ruff_rejects_code_that_needs_python_3_14_in_gpu_files(file, source):
    def lint(name):
        command = [sys.executable, "-m", "ruff", "check", "--stdin-filename", name]
        return subprocess.run(command, cwd=ROOT, input=source, capture_output=True, text=True).returncode

    assert (lint(file), lint("examples/lesson.py")) == (1, 0)
