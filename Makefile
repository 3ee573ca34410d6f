PYTHON ?= python3
BIN := .venv/bin
# The tests start many interpreters, and without cached bytecode each would compile Sergent again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-all lint docs bench

demo: .venv/with-local
	$(BIN)/sergent demo

test: .venv/with-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/with-dev
	$(PYTEST) -m slow

test-all: .venv/with-dev
	$(PYTEST)

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(BIN)/python tools/boundaries.py

docs: .venv/with-docs
	$(BIN)/mkdocs build --strict

# A missed target fails the command, but must not hide the other benchmarks' figures.
bench: .venv-peers/ready
	status=0; for name in engine rebase transactions crowd; do \
		.venv-peers/bin/python -m benchmarks.$$name || status=1; \
	done; exit $$status

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Sergent needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

# The peers pin other SDK versions than Sergent does, so they get an environment of their own.
.venv-peers/ready: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	@touch $@
