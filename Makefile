PYTHON ?= python3
BIN := .venv/bin

PROFILE ?= all
HEAVY := browser or install or slow
TOOLS := $(addprefix .tools/bin/,otelcol prometheus alertmanager docker-compose minio)

.PHONY: demo test test-all lint bench up down dashboards real-model

demo: .venv/installed-demo
	@$(BIN)/python examples/demo.py

real-model: .venv/installed-demo .tools/real/installed
	@$(BIN)/python examples/real_model.py .tools/real/bin/transformers

test: lint
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not ($(HEAVY) or stack)"

# AFTER_TEST=1 leaves out what `make test` runs.
test-all: lint $(TOOLS)
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not stack$(if $(AFTER_TEST), and ($(HEAVY)))"
	$(BIN)/pytest -m stack

up: .venv/installed-demo
	@$(BIN)/python collector-config/stack.py up $(PROFILE)

down: .venv/installed-demo
	@$(BIN)/python collector-config/stack.py down

dashboards: .venv/installed-dev
	$(BIN)/python grafana-dashboards/generate.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev $(TOOLS) .tools/peers/installed .tools/phoenix/installed
	$(BIN)/python -m compileall -q instrumentation server
	$(BIN)/python -m benchmarks.export_size
	$(BIN)/python -m benchmarks.detectors
	$(BIN)/python -m benchmarks.exit_delay
	$(BIN)/python -m benchmarks.control
	$(BIN)/python -m benchmarks.collector
	$(BIN)/python -m benchmarks.bytes_per_run
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.beside_phoenix
	$(BIN)/python -m benchmarks.long_life
	$(BIN)/python -m benchmarks.overhead

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "glassloop needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv; the first time takes a minute or two."
	@$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@$(BIN)/python -m compileall -q instrumentation server
	@touch $@

# Other instrumentations to compare with, kept out of the tests' environment.
.tools/peers/installed: pyproject.toml
	$(PYTHON) -m venv .tools/peers
	.tools/peers/bin/python -m pip install --quiet --editable . openai opentelemetry-exporter-otlp-proto-http \
		opentelemetry-instrumentation-genai-openai opentelemetry-instrumentation-openai langfuse
	@touch $@

.tools/phoenix/installed:
	$(PYTHON) -m venv .tools/phoenix
	.tools/phoenix/bin/python -m pip install --quiet arize-phoenix==20.26.1 "opentelemetry-sdk==1.45.*"
	@touch $@

.tools/real/installed:
	@echo "Installing PyTorch and a model server into .tools/real; this is several gigabytes."
	$(PYTHON) -m venv .tools/real
	.tools/real/bin/python -m pip install --quiet "transformers[serving]" torch requests pillow
	@touch $@

include tests/stack/tools.mk
