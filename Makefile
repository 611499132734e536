PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest -q -n auto --dist loadfile

.PHONY: demo test test-avx2 test-kernels test-platforms lint doc bench clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-base
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(PYTEST)

# With the vectors and the BLAS kernels of an x86-64 processor that lacks AVX-512.
test-avx2: export NUMBA_CPU_NAME = haswell
test-avx2: export NUMBA_CPU_FEATURES = +avx,+avx2,+fma,+bmi,+bmi2,+f16c,+sse4.2,+popcnt,+lzcnt
test-avx2: export OPENBLAS_CORETYPE = Haswell
test-avx2: $(VENV)/has-test
	$(PYTEST)

# With bounds checks on an empty cache, and then with the narrowest vectors.
test-kernels: $(VENV)/has-test
	rm -rf build/checked
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=build/checked $(PYTEST) -m kernels --with-canary tests
	NUMBA_CPU_NAME=generic $(PYTEST) -m kernels tests

# Every estimator under emulated Arm and under Wine, against this machine's results.
test-platforms: $(VENV)/has-base
	mkdir -p build
	$(BIN)/python tests/platforms/compare.py record build/recorded.pickle
	tests/platforms/run arm tests/platforms/compare.py check build/recorded.pickle
	tests/platforms/run windows tests/platforms/compare.py check build/recorded.pickle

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
