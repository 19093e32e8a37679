PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Tests start the service dozens of times; without cached bytecode each start compiles it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench demo lint soak test

demo: $(VENV)/.demo
	$(BIN)/beamhelm demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 3 --dist loadfile $(ARGS)

# One or several: make bench ARGS="tick rate"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# Twenty minutes of random faults against a real IOC.
soak: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.soak $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[linac]"
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@ $(VENV)/.demo

.PHONY: docs
docs: $(VENV)/.dev
	$(BIN)/python docs/reference/generate.py

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/pip install -q -c constraints.txt -e ".[bench]"
	touch $@

.PHONY: models-orbit
models-orbit: $(VENV)/.demo
	$(BIN)/beamhelm generate orbit work/orbit --seed 1
	$(BIN)/beamhelm train orbit work/orbit service/beamhelm/models/orbit --overwrite

.PHONY: models-latent
models-latent: $(VENV)/.demo
	$(BIN)/beamhelm generate latent work/latent --seed 1
	$(BIN)/beamhelm generate latent work/latent-test --seed 2 --samples 500 --particles 100000
	$(BIN)/beamhelm train latent work/latent service/beamhelm/models/latent --test work/latent-test --overwrite
