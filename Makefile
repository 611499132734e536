PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-kernels lint doc bench clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-base
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto --dist loadfile

# With bounds checks on an empty cache, and then with the narrowest vectors.
test-kernels: $(VENV)/has-test
	rm -rf build/checked
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=build/checked $(BIN)/pytest -q -n auto --dist loadfile -m kernels --with-canary tests
	NUMBA_CPU_NAME=generic $(BIN)/pytest -q -n auto --dist loadfile -m kernels tests

lint: $(VENV)/has-lint $(VENV)/has-plot
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

doc: $(VENV)/has-doc
	$(BIN)/sphinx-build -W --keep-going -q doc doc/_build

# The peers get an environment of their own. ROWS picks rows by name.
bench:
	$(MAKE) VENV=.venv-bench .venv-bench/has-bench
	.venv-bench/bin/python -m benchmarks.race $(ROWS)

clean:
	rm -rf .venv* build doc/_build doc/gallery doc/generated

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e . $(PINS)
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]" $(PINS)
	touch $@
