PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/.installed-dev
# The tests start hundreds of commands, which must find their code compiled. The arrays are small, and more threads
# would only compete with the other workers for the cores.
PYTEST := env -u PYTHONDONTWRITEBYTECODE OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --durations=5
# The longest files first, so that the workers end together.
VIRTUAL := tests/stepped tests/contract tests/unit
LIVE := tests/demo tests/e2e

.PRECIOUS: .venv/.installed-%
.PHONY: help demo test test-all test-virtual test-unit test-contract test-stepped test-e2e test-slow deflake
.PHONY: test-package test-image e2e-kind e2e-cluster lint format crds reference clean

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 15

# The stem names the extra. The demo's is much the smaller, since it needs no torch.
.venv/.installed-%: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Apportion needs Python 3.11 or newer. Name one: make PYTHON=/path/to/python3.11"; exit 2; }
	@echo "Installing into .venv. This happens once."
	@$(PYTHON) -m venv .venv \
		|| { echo "This Python cannot make a virtual environment. On Debian and Ubuntu, install python3-venv."; exit 2; }
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@

demo: .venv/.installed-demo ## Watch the operator work on a local cluster; pass options as ARGS="--duration 1m"
	@$(BIN)/apportion demo $(ARGS)

# The end-to-end tests come last and alone, so that they have the CPU to themselves.
test: $(INSTALLED) ## Run the checks that every change must pass
	@$(MAKE) --no-print-directory --jobs=2 lint test-virtual
	@$(MAKE) --no-print-directory test-e2e

test-all: test ## Run the slow tests too
	@$(MAKE) --no-print-directory test-slow

# Three workers fill two cores, since they wait for servers.
test-virtual: $(INSTALLED) ## Run the unit, contract and stepped tests that are not slow
	$(PYTEST) $(VIRTUAL) -m "not slow" --numprocesses=3 --dist=loadgroup --no-loadscope-reorder $(ARGS)

test-unit: $(INSTALLED) ## Run the tests that need no cluster
	$(PYTEST) tests/unit $(ARGS)

test-contract: $(INSTALLED) ## Check manifests, queries and commands against the real programs
	$(PYTEST) tests/contract $(ARGS)

test-stepped: $(INSTALLED) ## Step the operator in virtual time against the real API server and Prometheus
	$(PYTEST) tests/stepped $(ARGS)

# These mostly wait, so two run at a time, each on a cluster of its own.
test-e2e: $(INSTALLED) ## Run the demo and the installed operator live on the local cluster
	$(PYTEST) $(LIVE) -m "not slow" --numprocesses=2 --dist=worksteal $(ARGS)

test-slow: $(INSTALLED) ## Run the tests of every lane that are marked slow, and the manual
	$(PYTEST) -m slow $(ARGS)

deflake: $(INSTALLED) ## Repeat shuffled tests until one fails; choose them as ARGS="tests/stepped"
	@round=1; while echo "Round $$round" && $(PYTEST) --random-order --exitfirst $(or $(ARGS),$(VIRTUAL) $(LIVE) -m "not slow"); \
		do round=$$((round + 1)); done; exit 1

test-package: $(INSTALLED) ## Install from a wheel and from git into fresh environments, and run the demo there
	$(BIN)/pytest tests/package $(ARGS)

test-image: $(INSTALLED) ## Build the images with buildah, and run them against the local cluster (as root)
	$(BIN)/pytest tests/image -s $(ARGS)

e2e-kind: $(INSTALLED) ## Run the stepped and end-to-end tests on kind (needs docker and kind)
	tests/kind/run $(ARGS)

e2e-cluster: $(INSTALLED) ## Run them on a throwaway cluster of your own, named as CLUSTER=/path/to/kubeconfig
	$(PYTEST) tests/stepped tests/e2e --kubeconfig="$(or $(CLUSTER),$(error Name the kubeconfig: make e2e-cluster CLUSTER=FILE))" $(ARGS)

lint: $(INSTALLED) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(INSTALLED) ## Format the code and apply ruff's safe fixes
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

crds: $(INSTALLED) ## Generate crds/ from the spec types
	$(BIN)/python scripts/write_crds.py

reference: $(INSTALLED) ## Generate docs/fields.md and docs/commands.md
	$(BIN)/python scripts/write_reference.py

clean: ## Remove the virtual environment and build output
	rm -rf .venv dist
