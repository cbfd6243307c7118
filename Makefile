# The first of these that is new enough makes .venv.
PYTHON ?= python3 python3.14 python3.13 python3.12 python3.11
NEWEST_PYTHON ?= 3.14
BIN := .venv/bin
PYTEST := pytest --numprocesses auto --maxprocesses 4
USER_EXTRAS := --extra demo --extra s3 --extra otel --extra redis
FROM_CONDA_FORGE := micromamba create --yes --quiet --override-channels --channel conda-forge
NPM_INSTALL := npm install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel error
TYPESCRIPT := clients/typescript
IS_NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))' >/dev/null 2>&1
VENV_IF_UNUSABLE := $(shell $(BIN)/python $(IS_NEW_ENOUGH) || echo venv)

.PHONY: venv frameworks demo test test-slow test-lowest test-newest check drill installs image cluster typescript real-models mutants simulate simulate-action simulate-alone simulate-agreement simulate-guard simulate-blindness simulate-review simulate-migration memory soak bench bench-grade bench-watch bench-erase generate constraints

demo: .venv/.demo
	$(BIN)/sidecar demo

test: .venv/.dev
	$(BIN)/$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.dev
	$(BIN)/$(PYTEST) -m slow $(ARGS)

# What users install is held at its declared floor. The test tools declare none, so they are resolved afterwards.
test-lowest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip compile --quiet --python build/lowest --resolution lowest-direct --no-deps $(USER_EXTRAS) \
		--output-file build/lowest/floors.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python build/lowest --constraints build/lowest/floors.txt --editable ".[dev]"
	build/lowest/bin/$(PYTEST) -m "not slow" $(ARGS)

test-newest: .venv/.dev build/python$(NEWEST_PYTHON)/bin/python
	$(BIN)/uv venv --quiet --clear --python build/python$(NEWEST_PYTHON)/bin/python build/newest
	$(BIN)/uv pip install --quiet --python build/newest --editable ".[dev]"
	build/newest/bin/$(PYTEST) -m "not slow" $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

drill: .venv/.dev
	REQUIRE_PROGRAMS=1 $(BIN)/pytest --capture=no --quiet tests/e2e/drill.py

installs: .venv/.dev
	$(BIN)/pytest --quiet tests/e2e/installs.py

image: .venv/.dev build/buildah/bin/buildah
	$(BIN)/pytest --quiet tests/e2e/image.py $(ARGS)

cluster: .venv/.dev build/kubernetes/bin/kube-apiserver
	$(BIN)/pytest --quiet tests/e2e/cluster.py $(ARGS)

# The tests use the packed client, installed in an application of their own beside the makers' SDKs.
typescript: export PATH := $(PATH):$(CURDIR)/.tools/bin
typescript: .venv/.dev
	rm -rf build/typescript $(TYPESCRIPT)/dist
	mkdir -p build/typescript
	cd $(TYPESCRIPT) && $(NPM_INSTALL) && npm run lint && npm pack --loglevel error --pack-destination ../../build/typescript
	cp tests/typescript/package.json tests/typescript/usage.ts build/typescript
	cd build/typescript && $(NPM_INSTALL) ./oracle-sidecar-*.tgz
	cd build/typescript && ../../$(TYPESCRIPT)/node_modules/.bin/tsc --noEmit --strict --module nodenext usage.ts
	@touch build/typescript/.installed
	REQUIRE_PROGRAMS=1 $(BIN)/pytest --quiet -k typescript tests/test_client.py tests/typescript $(ARGS)

# The newest releases, in environments of their own, so that a change in their defaults shows here.
frameworks: export PATH := $(PATH):$(CURDIR)/.tools/bin
frameworks: .venv/.dev
	rm -rf build/frameworks
	$(BIN)/uv venv --quiet --python $(BIN)/python build/frameworks/python
	$(BIN)/uv pip install --quiet --python build/frameworks/python --requirements tests/frameworks/requirements.txt
	cp tests/frameworks/package.json build/frameworks
	cd build/frameworks && $(NPM_INSTALL)
	REQUIRE_PROGRAMS=1 $(BIN)/pytest --quiet tests/frameworks/recipes.py $(ARGS)

real-models: .venv/.dev build/llama.cpp/bin/llama-server build/ollama/bin/ollama
	$(BIN)/python -m tests.real_models.download
	$(BIN)/pytest --capture=no --quiet tests/real_models/scores.py $(ARGS)

mutants: .venv/.dev
	$(BIN)/python -m tests.mutants $(ARGS)

simulate: .venv/.dev
	$(BIN)/python -m tests.simulation.run $(ARGS)

simulate-review: .venv/.dev
	$(BIN)/python -m tests.simulation.review $(ARGS)

simulate-migration: .venv/.dev
	$(BIN)/python -m tests.simulation.migration $(ARGS)

simulate-action: .venv/.dev
	$(BIN)/python -m tests.simulation.action $(ARGS)

simulate-agreement: .venv/.dev
	$(BIN)/python -m tests.simulation.agreement $(ARGS)

simulate-alone: .venv/.dev
	$(BIN)/python -m tests.simulation.acting_alone $(ARGS)

simulate-guard: .venv/.dev
	$(BIN)/python -m tests.simulation.guard $(ARGS)

simulate-blindness: .venv/.dev
	$(BIN)/python -m tests.simulation.blindness $(ARGS)

memory: .venv/.dev
	$(BIN)/pytest --capture=no --quiet tests/e2e/memory.py $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.soak.run $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m tests.bench.serving $(ARGS)

bench-grade: .venv/.dev
	$(BIN)/python -m tests.bench.grading $(ARGS)

bench-watch: .venv/.dev
	$(BIN)/python -m tests.bench.watching $(ARGS)

bench-erase: .venv/.dev
	$(BIN)/python -m tests.bench.erasing $(ARGS)

generate: .venv/.dev
	$(BIN)/python deploy/generate.py

# The versions that the image installs.
constraints: .venv/.dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 $(USER_EXTRAS) \
		--no-header --no-annotate --upgrade --output-file deploy/constraints.txt pyproject.toml

venv:
	@for python in $(PYTHON); do \
		"$$python" $(IS_NEW_ENOUGH) || continue; \
		echo "$$python -m venv --clear .venv"; \
		"$$python" -m venv --clear .venv && exit; \
		rm -rf .venv; \
	done; \
	echo "Python 3.11 or later is needed, with its venv module. Tried: $(PYTHON)." >&2; \
	echo "Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python" >&2; \
	exit 1

build/python%/bin/python:
	$(FROM_CONDA_FORGE) --prefix "$(CURDIR)/build/python$*" python=$*

build/old-sqlite/lib/libsqlite3.so.0:
	$(FROM_CONDA_FORGE) --prefix "$(CURDIR)/build/old-sqlite" sqlite=3.34.0

build/buildah/bin/buildah:
	$(FROM_CONDA_FORGE) --prefix "$(CURDIR)/build/buildah" buildah netavark

build/kubernetes/bin/kube-apiserver:
	$(FROM_CONDA_FORGE) --prefix "$(CURDIR)/build/kubernetes" kubernetes-server kubernetes-client etcd

build/llama.cpp/bin/llama-server:
	$(FROM_CONDA_FORGE) --prefix "$(CURDIR)/build/llama.cpp" "llama.cpp=*=cpu*"

build/ollama/bin/ollama:
	$(FROM_CONDA_FORGE) --prefix "$(CURDIR)/build/ollama" "ollama=*=cpu*"

# One stamp for each extra, so that `make demo` does not install the test tools.
.venv/.%: pyproject.toml $(VENV_IF_UNUSABLE)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
