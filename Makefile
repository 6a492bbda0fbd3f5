# Every target installs what it needs into .venv, which is made anew if PYTHON names another.
BIN := .venv/bin
PYTHON ?= $(shell test -x $(BIN)/python && echo $(BIN)/python || echo python3)
# The torch release that the tests and figures were made with.
TORCH := torch==2.13.0
PYTEST := -m pytest -n auto --maxprocesses 4

# For test-versions: a version, which uv finds or downloads, or an interpreter's path.
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.15
# EXTRA=suite leaves out torch, and TESTS selects tests.
EXTRA ?= test
export UV_TORCH_BACKEND ?= cpu

.PHONY: demo test coverage coverage-kernels lint doc bench clean
.PHONY: test-versions test-oldest test-newest supported
.PRECIOUS: .venv/.has-%

demo: .venv/.has-demo
	MPLBACKEND=Agg $(BIN)/python examples/plot_seattle_weather.py

test: .venv/.has-test
	$(BIN)/python $(PYTEST) $(TESTS)

coverage: .venv/.has-test
	$(BIN)/python $(PYTEST) --cov

# Coverage cannot see into compiled code, so small tests run it again as plain Python.
coverage-kernels: coverage
	NUMBA_DISABLE_JIT=1 COMPILED_CODE="(?!)" $(BIN)/python $(PYTEST) -m kernels \
		-W ignore::RuntimeWarning --cov --cov-append

test-versions: test-oldest test-newest

test-oldest: .venv/.has-versions
	$(BIN)/uv venv --clear --python $(OLDEST_PYTHON) .venv-oldest
	sed -n 's/\[.*\]//; s/^  *\([a-z_-]*\)>=/\1==/p' setup.cfg > .venv-oldest/minimums.txt
	@# matplotlib 3.9 uses names that later releases of pyparsing warn of.
	$(BIN)/uv pip install --python .venv-oldest --constraint .venv-oldest/minimums.txt \
		--editable ".[$(EXTRA)]" "pyparsing<3.3"
	.venv-oldest/bin/python $(PYTEST) $(TESTS)

test-newest: .venv/.has-versions
	$(BIN)/uv venv --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --python .venv-newest --editable ".[$(EXTRA)]"
	.venv-newest/bin/python $(PYTEST) $(TESTS)

lint: .venv/.has-lint .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

doc: .venv/.has-doc
	$(BIN)/python -m sphinx -W --keep-going -b html doc doc/_build/html
	$(BIN)/python doc/run_snippets.py

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(SUITES)

clean:
	rm -rf .venv .venv-oldest .venv-newest build dist demo.png \
		doc/_build doc/auto_examples doc/generated

supported:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"$(PYTHON) is Python %d.%d, and skhmmgmm needs 3.11 or later. " % sys.version_info[:2] \
		+ "Name a newer one: make $(MAKECMDGOALS) PYTHON=python3.13")'

identity = $(shell $(1) -c 'import os, sys; print(os.path.realpath(sys.base_prefix), sys.version)' 2>&1)
ifneq ($(call identity,$(PYTHON)),$(call identity,$(BIN)/python))
.PHONY: .venv/pyvenv.cfg
endif

.venv/pyvenv.cfg: | supported
	$(PYTHON) -m venv --clear .venv

.venv/.has-%: setup.cfg .venv/pyvenv.cfg
	$(if $(filter test doc bench,$*),$(BIN)/python -m pip install $(TORCH) \
		|| echo "$(TORCH) cannot be installed here; trying the newest release.")
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@
