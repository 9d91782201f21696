# Each stage is one trimlab call: make prune ARGS="prune.ratio=0.7"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
STAGES := all baseline prune distill mobilenet factorise lowrank resolution run \
	measure report export inspect paper predict
export ARGS

.PHONY: $(STAGES) install test lint bench

# xargs honours quotes but no other shell syntax, so range(1,4) and [a,b] arrive as typed.
$(STAGES): $(INSTALLED)
	@printf '%s\n' "$@ $$ARGS" | xargs $(BIN)/trimlab

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@

test: $(INSTALLED)
	$(BIN)/pytest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m baselines.bench $(ARGS)
