# Each target first builds .venv from the pinned versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast test-install lint

demo: .venv/core-installed
	$(BIN)/incondiff demo -o demo --force

test: .venv/dev-installed
	$(BIN)/python -m pytest

test-fast: .venv/dev-installed
	$(BIN)/python -m pytest -m "not slow"

# Runs each command from the wheel, with the newest releases that pyproject.toml allows and with the lowest.
test-install: .venv/dev-installed
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/check_install.sh

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@
