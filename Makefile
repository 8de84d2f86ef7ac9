# Needs only Python 3.11 or later. Everything else goes into .venv and the user's cache folder.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench chaos guards hardware limiter lint docs manifests protos install

demo: install
	$(BIN)/gpuslice demo

test: limiter .venv/cuda-clients
	$(BIN)/pytest --numprocesses=3 --dist=worksteal $(ARGS)

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

chaos: install
	$(BIN)/python -m tests.chaos.run $(ARGS)

guards: install
	$(BIN)/python -m tests.guards

limiter: build/limiter/built

build/limiter/built: $(wildcard services/limiter/*.*) .venv/limiter-tools
	$(BIN)/python services/limiter/build.py
	touch $@

# It installs nothing, since a GPU machine may have no network.
hardware:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m hardware $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m tests.support.flags > docs/flags.md

manifests: install
	$(BIN)/python -m tests.support.chart

protos: install
	$(BIN)/python -m grpc_tools.protoc --proto_path=services --python_out=services --pyi_out=services \
		gpuslice/agent/wire.proto

install: .venv/installed

# pip comes first, since the one that Python 3.11 brings takes three times as long to find wheels.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local,dev]'
	touch $@

# These are large, and the demo needs neither.
.venv/limiter-tools: .venv/installed
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[limiter]'
	touch $@

.venv/cuda-clients: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[cuda-clients]'
	touch $@
