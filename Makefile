PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/.installed-dev

.PRECIOUS: .venv/.installed-%
.PHONY: help demo test beside-e2e lint test-unit test-contract test-e2e test-package test-image e2e-kind format crds reference clean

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

# The end-to-end tests mostly wait, so the rest run beside them, and give way whenever pods need the CPU.
test: $(INSTALLED) ## Run every check, end-to-end tests included
	@$(MAKE) --no-print-directory --jobs=2 test-e2e beside-e2e

beside-e2e:
	@output=$$(MAKEFLAGS= nice -n 10 make --no-print-directory lint test-unit test-contract 2>&1); \
		status=$$?; echo "$$output"; exit $$status

test-unit: $(INSTALLED) ## Run the tests that need no cluster
	$(BIN)/pytest tests/unit $(ARGS)

test-contract: $(INSTALLED) ## Check manifests, queries and commands against the real programs
	$(BIN)/pytest tests/contract $(ARGS)

test-e2e: $(INSTALLED) ## Run the demo, the manual and the installed operator on the local cluster
	$(BIN)/pytest tests/demo tests/manual tests/e2e $(ARGS)

test-package: $(INSTALLED) ## Install from a wheel and from git into fresh environments, and run the demo there
	$(BIN)/pytest tests/package $(ARGS)

test-image: $(INSTALLED) ## Build the images with buildah, and run them against the local cluster (as root)
	$(BIN)/pytest tests/image -s $(ARGS)

e2e-kind: $(INSTALLED) ## Run the end-to-end tests on kind (needs docker and kind)
	tests/kind/run $(ARGS)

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
