PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# A third worker fills the waits for brokers. tests/conftest.py puts the longest files first. Every install that the
# tests use, the one with the lowest versions too, keeps its compiled code in one folder.
TEST := NUMBA_CACHE_DIR=$(CURDIR)/.venv/kernels OPENBLAS_NUM_THREADS=1
WORKERS := --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-lowest lint bench

demo: .venv/.base
	$(BIN)/streamreg demo

test: .venv/.dev
	$(TEST) $(BIN)/pytest $(WORKERS) --durations 15

# A few tests, with each direct dependency at the lowest version that pyproject.toml allows.
test-lowest: .venv/lowest/.dev
	$(TEST) .venv/lowest/bin/pytest $(WORKERS) @.ci/lowest-tests.txt

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@

.venv/lowest/.dev: pyproject.toml .ci/lowest.py | $(BIN)/python
	$(PYTHON) -m venv .venv/lowest
	$(PYTHON) .ci/lowest.py >.venv/lowest/constraints.txt
	.venv/lowest/bin/python -m pip install --quiet --no-compile --constraint .venv/lowest/constraints.txt \
		--editable '.[avro,plot,protobuf,ray,sklearn]' httpx pandas polars psutil pytest pytest-xdist
	@touch $@

.venv/.bench: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,bench]'
	@touch $@
