PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint bench

demo: .venv/installed-demo
	@$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not (browser or install or slow)"

test-all: lint
	$(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.export_size
	$(BIN)/python -m benchmarks.exit_delay

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "glassloop needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv; the first time takes a minute or two."
	@$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
