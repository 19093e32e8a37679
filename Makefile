PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
MODELS := service/beamhelm/models
# Tests start the service dozens of times; without cached bytecode each start compiles it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench soak models models-orbit models-latent

demo: $(VENV)/.base
	$(BIN)/beamhelm demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 3 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# Regenerates docs/reference from the code.
docs: $(VENV)/.dev
	$(BIN)/python docs/reference/generate.py

# One or several: make bench ARGS="tick rate"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# A simulated week of operation, then twenty minutes of random faults against a real IOC.
soak: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.week
	PYTHONPATH=tests $(BIN)/python -m benchmarks.soak $(ARGS)

# Rebuilds the shipped bundles, and resumes if it was interrupted. The data stays in work/.
models: models-orbit models-latent

models-orbit: $(VENV)/.linac
	$(BIN)/beamhelm generate orbit work/orbit --seed 1
	$(BIN)/beamhelm train orbit work/orbit $(MODELS)/orbit --overwrite

models-latent: $(VENV)/.linac
	$(BIN)/beamhelm generate latent work/latent --seed 1
	$(BIN)/beamhelm generate latent work/latent-test --seed 2 --samples 500 --particles 100000
	$(BIN)/beamhelm train latent work/latent $(MODELS)/latent --test work/latent-test --overwrite

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

# Each of these marks the package as installed with the extra of that name.
$(VENV)/.linac $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[$*]"
	touch $@
