# Every target installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin
# The torch release that the tests and figures were made with.
TORCH := torch==2.13.0

.PHONY: demo test lint doc bench coverage clean
.PRECIOUS: .venv/.has-%

demo: .venv/.has-demo
	MPLBACKEND=Agg $(BIN)/python examples/plot_seattle_weather.py

test: .venv/.has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4

# Coverage cannot see into compiled kernels, so small tests run them again as plain Python.
coverage: .venv/.has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --cov --cov-report=
	NUMBA_DISABLE_JIT=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 -m kernels \
		-W ignore::RuntimeWarning --cov --cov-append --cov-fail-under=95

lint: .venv/.has-lint .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

doc: .venv/.has-doc
	$(BIN)/python -m sphinx -W --keep-going -b html doc doc/_build/html
	$(BIN)/python doc/run_snippets.py

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(SUITES)

clean:
	rm -rf .venv build dist demo.png doc/_build doc/auto_examples doc/generated

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(if $(filter demo lint,$*),,$(TORCH)) --editable ".[$*]"
	touch $@
