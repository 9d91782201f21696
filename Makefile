# Each stage is one trimlab call: make prune ARGS="prune.ratio=0.7"
PYTHON ?= python3
VENV ?= .venv
BENCH ?= bench
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
STAGES := all baseline prune distill mobilenet factorise lowrank resolution sparsify share int8 run \
	tailor search measure report compare export bundle artifacts inspect paper predict
export ARGS

STRAY := $(strip $(foreach name,$(.VARIABLES),$(if $(findstring command line,$(origin $(name))),$(name))))
ifneq ($(filter-out ARGS PYTHON VENV BENCH,$(STRAY)),)
$(error Settings go in ARGS, as in: make prune ARGS="prune.ratio=0.7")
endif

.PHONY: $(STAGES) install test lint bench

# xargs honours quotes but no other shell syntax, so range(1,4) and [a,b] arrive as typed.
$(STAGES): $(INSTALLED)
	@printf '%s\n' "$@ $$ARGS" | xargs -x -n 9999 $(BIN)/trimlab

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# BENCH names a script of baselines/.
bench: $(INSTALLED)
	$(BIN)/python -m baselines.$(BENCH) $(ARGS)
