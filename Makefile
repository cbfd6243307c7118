PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check drill installs mutants soak bench bench-grade generate constraints

demo: .venv/.demo
	$(BIN)/sidecar demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

drill: .venv/.dev
	REQUIRE_PROGRAMS=1 $(BIN)/pytest --capture=no --quiet tests/e2e/drill.py

installs: .venv/.dev
	$(BIN)/pytest --quiet tests/e2e/installs.py

mutants: .venv/.dev
	$(BIN)/python -m tests.mutants

soak: .venv/.dev
	$(BIN)/python -m tests.soak.run $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m tests.bench.serving $(ARGS)

bench-grade: .venv/.dev
	$(BIN)/python -m tests.bench.grading $(ARGS)

generate: .venv/.dev
	$(BIN)/python deploy/generate.py

# The versions that the image installs.
constraints: .venv/.dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra demo --extra s3 --extra otel \
		--no-header --no-annotate --upgrade --output-file deploy/constraints.txt pyproject.toml

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that `make demo` does not install the test tools.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
