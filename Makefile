PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SHIPPED := $(wildcard cluster.yaml examples/*.* sweeps/*.*)

.PHONY: install dev weights quickstart bytecode test test-slow test-rounding test-lowest soak lock lint docs bench leaderboard

install: $(VENV)/.installed
dev: $(VENV)/.dev

quickstart: install
	$(BIN)/monna run sweeps/quickstart.yaml

# The tests start dozens of processes, and under PYTHONDONTWRITEBYTECODE each would compile the source anew.
bytecode: dev
	$(BIN)/python -m compileall -q core sweeps

# For the tests of examples/pretrained.py and of real language models, which are skipped without them.
weights: dev
	$(BIN)/python -c "import timm; timm.create_model('hf_hub:timm/resnet18.a1_in1k', pretrained=True)"
	for model in distilbert-base-uncased distilgpt2; do \
	  $(BIN)/hf download distilbert/$$model --include '*.json' --include '*.txt' --include model.safetensors --exclude '*/*' || exit; \
	done

test: bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# A numeric test that fails here sits on a tie or a kink, and would fail on some processor. NUDGE=2 moves otherwise.
NUDGE ?= 1
NUMERIC := -n 2 --dist worksteal tests/core tests/released/test_plugins.py $(shell find tests/released -name test_curves.py)
OLDEST_PATHS := MKL_CBWR=COMPATIBLE ONEDNN_MAX_CPU_ISA=SSE41 ATEN_CPU_CAPABILITY=default OPENBLAS_CORETYPE=Nehalem
test-rounding: bytecode
	$(OLDEST_PATHS) $(BIN)/pytest $(NUMERIC)
	$(BIN)/pytest -p tests.nudging --nudge $(NUDGE) $(NUMERIC)

# In an environment of its own, with the lowest version that pyproject.toml allows of each dependency.
test-lowest: dev
	$(BIN)/uv venv --allow-existing --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip compile --quiet --resolution lowest-direct pyproject.toml --output-file $(VENV)/lowest/pins.txt
	$(BIN)/uv pip install --python $(VENV)/lowest --constraints $(VENV)/lowest/pins.txt --editable '.[dev]'
	$(VENV)/lowest/bin/pytest -n 2 --dist worksteal -m 'not slow'

soak: bytecode
	$(BIN)/python -m tests.soak

lock: dev
	$(BIN)/pip install --upgrade --upgrade-strategy eager --editable '.[dev]'
	{ head -n 1 requirements.lock && $(BIN)/pip freeze --exclude-editable --exclude krum; } > $(VENV)/lock
	mv $(VENV)/lock requirements.lock

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: $(VENV)/.peers
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.rounds
	$(BIN)/python -m benchmarks.own_rules
	$(BIN)/python -m benchmarks.patient
	$(BIN)/python -m benchmarks.against_release
	$(BIN)/python -m benchmarks.kernels
	$(BIN)/python -m benchmarks.graphs
	$(BIN)/python -m benchmarks.defences
	$(BIN)/python -m benchmarks.csv_loading
	$(BIN)/python -m benchmarks.sweep_overhead
	$(BIN)/python -m benchmarks.text

leaderboard: install
	$(BIN)/python -m benchmarks.leaderboard

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(SHIPPED) | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.dev: pyproject.toml requirements.lock $(SHIPPED) | $(BIN)/pip
	$(BIN)/pip install --constraint requirements.lock --editable '.[dev]'
	touch $(VENV)/.installed $@

# krum asks for Python 3.12, but its simulations run on 3.11.
$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/pip install --no-deps --ignore-requires-python krum==0.9.1
	touch $@
