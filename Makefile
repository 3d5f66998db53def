PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint lowest peers bench gpu

demo: $(VENV)/installed
	$(BIN)/fslbench run --method protonet
	$(BIN)/fslbench run --method svm
	$(BIN)/fslbench table

test: $(VENV)/dev-installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests, with the oldest version of each dependency that pyproject.toml allows.
LOWEST ?= $(VENV)/lowest
lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[dev]"
	$(LOWEST)/bin/pytest --numprocesses 2 --dist worksteal

# EasyFSL and learn2learn, which some tests and the speed benchmark compare with.
peers: $(VENV)/installed
	$(BIN)/python -m fslbench_learn2learn.install
	$(BIN)/pip install --quiet easyfsl==1.5.0

bench: peers
	$(BIN)/python -m benchmarks.speed $(ARGS)

# The tests on CUDA, then the benchmark. Each part takes under ten minutes, and is kept in
# GPU_PARTS once it is done, so the same command goes on after an interruption.
GPU_PARTS ?= build/gpu
TEST_PARTS = $(patsubst tests/%.py,$(GPU_PARTS)/%.passed,$(wildcard tests/test_*.py))
gpu: peers $(VENV)/dev-installed
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('No CUDA device.')"
	$(MAKE) $(TEST_PARTS)
	$(BIN)/python -m benchmarks.speed --keep $(GPU_PARTS) $(ARGS)

$(GPU_PARTS)/%.passed: tests/%.py
	$(BIN)/pytest $<
	mkdir -p $(@D) && touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/installed
