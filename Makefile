PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
LAYERS := feeds processors simulator streams topics
# The build compiles the kernels, and must do so with the numba that will run them.
INSTALL := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt $(BIN)/pip install --quiet --editable

.PHONY: demo test lint arm kafka chaos bench

demo: $(READY)
	$(BIN)/femtowatch demo

test: lint
	$(BIN)/pytest --numprocesses 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p femtowatch
	$(BIN)/lint-imports --no-cache --no-logo

arm: $(READY)
	$(BIN)/python .ci/arm.py

kafka: $(READY)
	$(BIN)/python -m tests.support.broker

# They mostly wait, so three run at a time.
chaos: $(READY)
	$(BIN)/pytest -m chaos --numprocesses 3 --dist loadgroup

bench: $(READY)
	$(INSTALL) '.[bench]'
	$(BIN)/python -m benchmarks

# Editors and type checkers cannot follow setup.py's folder mapping, so they get it as links.
femtowatch:
	@for layer in $(LAYERS); do ln -sfn ../$$layer app/$$layer; done
	@ln -s app $@

$(READY): pyproject.toml setup.py constraints.txt | femtowatch
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	@touch $@
