PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMMA := ,
EXTRAS := dev,s3,azure,sftp,postgres,celery,delta,iceberg,mlflow,openlineage
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints requirements.txt --editable

.PHONY: demo ui test server-test cluster-test lint benchmark reference lock

demo: $(VENV)/.base
	@$(BIN)/python -m scripts.demo

ui: $(VENV)/.base
	@$(BIN)/python -m scripts.demo ui

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile

server-test: $(VENV)/.dev
	$(BIN)/pytest -q -m server

cluster-test: $(VENV)/.dev
	$(BIN)/pytest -q -m cluster

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.dev
	$(INSTALL) '.[benchmark]'
	$(BIN)/python -m benchmarks $(ONLY)

reference: $(VENV)/.base
	$(BIN)/python -m scripts.reference

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --universal --python-version 3.11 --no-header --no-annotate \
		$(addprefix --extra ,$(subst $(COMMA), ,$(EXTRAS))) --output-file requirements.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.base: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) '.[$(EXTRAS)]'
	@touch $@ $(VENV)/.base
