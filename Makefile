PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
MODELS := service/beamhelm/models
# Tests start the service dozens of times; without cached bytecode each start compiles it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench soak models models-orbit models-latent models-paper-cnn

demo: $(VENV)/.base
	$(BIN)/beamhelm demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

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
models: models-orbit models-latent models-paper-cnn

models-orbit: $(VENV)/.linac
	$(BIN)/beamhelm generate orbit work/orbit --seed 1
	$(BIN)/beamhelm train orbit work/orbit $(MODELS)/orbit --overwrite

# DECK is the folder `elegant` of SLAC's facet2-lattice, and ELEGANT must be on the PATH.
DECK_INPUTS = charge:C,L1_amplitude:V,L1_phase:deg,L2_amplitude:V,L2_phase:deg,drive_share,separation,drive_length:m,witness_length:m,skew,energy_spread:eV,x_emittance:m,y_emittance:m,x_size:m,y_size:m
models-latent: $(VENV)/.linac
	$(BIN)/python benchmarks/facet2_deck.py $(DECK) work/deck fitting
	$(BIN)/beamhelm import latent work/deck/runs.csv work/deck-beams --inputs $(DECK_INPUTS) \
		--incoming IN --places BC11,BC14,LI15,BC20,IP --first-bunch drive_particles
	$(BIN)/beamhelm generate latent work/latent --seed 1 --samples 24000 --particles 16384
	$(BIN)/beamhelm generate latent work/latent-test --seed 2 --samples 500 --particles 65536
	$(BIN)/beamhelm train latent work/latent $(MODELS)/latent --test work/latent-test \
		--reference work/deck-beams --epochs 250 --overwrite

PAPER_BEAMS = --linac facet2-spots --vary x_offset,y_offset,charge,L1_amplitude,L1_phase,L2_amplitude,L2_phase,x_size,y_size,ring,lobes,spot_angle,hot_spot,hot_spot_x,hot_spot_y
models-paper-cnn: $(VENV)/.linac
	$(BIN)/beamhelm generate latent work/spots $(PAPER_BEAMS) --samples 4000
	$(BIN)/beamhelm generate latent work/spots-test $(PAPER_BEAMS) --seed 1 --samples 100 --particles 100000
	$(BIN)/beamhelm train latent work/spots $(MODELS)/paper-cnn --architecture paper-cnn \
		--test work/spots-test --image-epochs 1 --overwrite

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

# Each of these marks the package as installed with the extra of that name.
$(VENV)/.linac $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[$*]"
	touch $@
