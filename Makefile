PYTHON_VERSION := $(shell cat .python-version)
PYTHON = python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --editable
PRINT_VERSION := import sys; print(sys.version)

.PHONY: demo lesson test lint mutations campaign bench sweep check-python
.NOTPARALLEL:

demo: .venv/installed .venv/compiled-ecos
	mkdir -p build
	$(BIN)/convexreg run problems/*.py --report build/demo.html

lesson: .venv/installed-lesson
	$(BIN)/marimo run examples/lesson.py --host 127.0.0.1

test: .venv/installed-dev .venv/compiled-ecos
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mutations: .venv/installed-dev .venv/compiled-ecos
	$(BIN)/python -m tests.certificate.mutations

campaign: .venv/installed .venv/compiled-ecos
	$(BIN)/python -m tests.soundness

sweep: .venv/installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.sweep

bench: .venv/installed-bench .venv/compiled-celer
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(DATA) $(SUITES)

check-python:
	@$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2>/dev/null || { \
	    echo "Python $(PYTHON_VERSION) is required, and '$(PYTHON)' is missing or is another version."; \
	    echo "Install it with 'uv python install $(PYTHON_VERSION)' or from https://www.python.org/downloads/,"; \
	    echo "or give its path: make PYTHON=/path/to/python$(PYTHON_VERSION)"; \
	    exit 1; } >&2

# Recreates an environment that is broken or belongs to another interpreter.
.venv/pyvenv.cfg: check-python
	@[ "$$($(BIN)/python -c 'import pip; $(PRINT_VERSION)' 2>/dev/null)" = "$$($(PYTHON) -c '$(PRINT_VERSION)')" ] \
	    || $(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/installed-%: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) ".[$*]"
	touch $@

# An extra that has no wheel. If its build fails, the target goes on without it and the next run retries.
.venv/compiled-%: pyproject.toml .venv/pyvenv.cfg
	@$(INSTALL) ".[$*]" >.venv/$*.log 2>&1 && touch $@ \
	    || echo "Skipping $*: it could not be built, which needs a C compiler. See .venv/$*.log." >&2
