PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
LINKED := build/linked

.PHONY: demo test lint kafka chaos bench

demo: $(READY)
	$(BIN)/femtowatch demo

test: lint
	$(BIN)/pytest

# mypy and import-linter cannot follow pyproject.toml's folder mapping, so they get it as links.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf $(LINKED) && mkdir -p $(LINKED)/femtowatch
	@ln -s $(abspath $(wildcard app/*) feeds processors simulator streams topics) $(LINKED)/femtowatch
	MYPYPATH=$(LINKED) $(BIN)/mypy -p femtowatch
	PYTHONPATH=$(LINKED) $(BIN)/lint-imports --no-cache --no-logo

kafka: $(READY)
	$(BIN)/python -m tests.broker

chaos: $(READY)
	$(BIN)/pytest -m chaos

bench: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
