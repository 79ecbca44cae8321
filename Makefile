PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SHIPPED := $(wildcard cluster.yaml examples/*.* sweeps/*.*)

.PHONY: install dev weights quickstart bytecode test test-slow lint bench leaderboard

install: $(VENV)/.installed
dev: $(VENV)/.dev

quickstart: install
	$(BIN)/monna run sweeps/quickstart.yaml

# The tests start dozens of processes, and under PYTHONDONTWRITEBYTECODE each would compile the source anew.
bytecode: dev
	$(BIN)/python -m compileall -q core sweeps

# For the test of examples/pretrained.py, which is skipped without them.
weights: dev
	$(BIN)/python -c "import timm; timm.create_model('hf_hub:timm/resnet18.a1_in1k', pretrained=True)"

test: bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.peers
	$(BIN)/python -m benchmarks.against_release
	$(BIN)/python -m benchmarks.rounds
	$(BIN)/python -m benchmarks.graphs
	$(BIN)/python -m benchmarks.defences
	$(BIN)/python -m benchmarks.csv_loading
	$(BIN)/python -m benchmarks.sweep_overhead
	$(BIN)/python -m benchmarks.report_speed

leaderboard: install
	$(BIN)/python -m benchmarks.leaderboard

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(SHIPPED) | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.dev: pyproject.toml $(SHIPPED) | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	touch $(VENV)/.installed $@

# krum asks for Python 3.12, but its simulations run on 3.11.
$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/pip install --no-deps --ignore-requires-python krum==0.9.1
	touch $@
