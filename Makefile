# Needs only Python 3.11 or later and make. Everything is installed into .venv.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt
LOCAL_TESTS := --ignore=tests/cluster --ignore=tests/install --dist=worksteal

.PHONY: help demo test lint format test-install test-versions test-cluster chaos chaos-cluster soak bench constraints

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s%s\n", $$1, $$2 }' Makefile

demo: .venv/has-embedded .venv/has-dashboard ## Run a worker on sample jobs and show how each ended
	@cd examples && ../$(BIN)/python -m shop.demo ../build/demo

test: .venv/has-test ## Run every test that needs no cluster and no network; ARGS go to pytest
	$(BIN)/pytest $(LOCAL_TESTS) --numprocesses=auto --maxprocesses=8 $(ARGS)

test-install: .venv/has-test ## Install from a wheel and from a git URL, as an ordinary user
	$(BIN)/pytest tests/install $(ARGS)

# Four processes even on two cores, because the tests spend half their time waiting for leases and timeouts.
# The newest Django refuses PostgreSQL 14, so its tests get the embedded one.
test-versions: build/versions/installed ## Run the tests on the newest Python and the oldest PostgreSQL
	TEST_POSTGRES_BIN=$(CURDIR)/$(<D)/bin $(<D)/bin/pytest $(LOCAL_TESTS) --numprocesses=4 \
		--ignore=tests/chart --ignore=tests/dashboard/test_browser.py -m 'not postgres15' -k 'not django' $(ARGS)
	$(<D)/bin/pytest $(LOCAL_TESTS) --numprocesses=2 -k django $(ARGS)

build/versions/installed: Makefile pyproject.toml constraints.txt
	@command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge \
		python=3.15 pip postgresql=14
	$(@D)/bin/python $(INSTALL) --editable '.[test]'
	@touch $@

test-cluster: .venv/has-test ## Run the tests on a throwaway Kubernetes cluster
	tests/cluster/run $(ARGS)

chaos: .venv/has-test ## Run a million jobs through 500 random faults; CHAOS_SEED picks other ones
	CHAOS_JOBS=1000000 CHAOS_FAULTS=500 $(BIN)/pytest tests/chaos -rP --show-capture=stdout $(ARGS)

chaos-cluster: .venv/has-test ## Run 100,000 jobs through 60 pod deletions, rollouts, OOMs and operator restarts
	CHAOS_JOBS=100000 CHAOS_FAULTS=60 tests/cluster/run tests/cluster/test_chaos.py -rP --show-capture=stdout $(ARGS)

soak: .venv/has-test ## Run a steady load for half an hour, and check that nothing keeps growing
	$(BIN)/pytest tests/chaos/soak.py -rP --show-capture=stdout

bench: build/bench/venv/installed ## Time QueueWorker beside other queues; ARGS name benchmarks
	build/bench/venv/bin/python -m benchmarks $(ARGS)

build/bench/venv/installed: pyproject.toml benchmarks/requirements.txt benchmarks/drivers/package.json
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable . --requirement benchmarks/requirements.txt
	cp benchmarks/drivers/package.json $(@D)
	npm install --silent --no-package-lock --prefix $(@D)
	@touch $@

lint: .venv/has-test .venv/has-lint ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/has-lint ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

constraints: $(BIN)/python ## Pin the newest version of every dependency
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 --upgrade \
		--no-annotate --custom-compile-command 'make constraints' --output-file constraints.txt

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing QueueWorker with its $* extra into .venv"
	@$(BIN)/python $(INSTALL) --editable '.[$*]'
	@touch $@

# A failed attempt is removed, because Debian without python3-venv leaves one behind that has no pip.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.13")'
	@$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }
