PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PEERS := .venv-peers/bin

.PHONY: setup demo test test-slow lint docs check-peers bench data validation

setup: .venv/installed

demo: setup
	$(BIN)/beamline-plugin scan --sim fe --catalog build/demo/catalog --out build/demo

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not slow"

test-slow: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry analysis plans sim beamline_plugin
	$(BIN)/python docs/make_api.py --check

docs: setup
	$(BIN)/python docs/make_api.py

data: setup
	$(BIN)/python -m benchmarks.measurements

validation: setup
	$(BIN)/python -m benchmarks.validation

check-peers: .venv-peers/installed
	$(PEERS)/pytest tests/peers

bench: .venv-peers/installed
	$(PEERS)/python -m benchmarks $(AREAS)

.venv/installed: GROUPS := --group test
.venv-peers/installed: GROUPS := --group test --group peers

%/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --constraint constraints.txt uv
	$*/bin/uv pip install --quiet --compile-bytecode --python $*/bin/python --constraint constraints.txt \
		--editable '.[mpis,dask,zeiss]' $(GROUPS)
	touch $@
