# Needs only Python 3.11 or later and make. Everything is installed into .venv.

PYTHON ?= python3
# Many container images set this. Each of the tests' thousands of processes would then compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
INSTALL := $(PIP_INSTALL) --constraint constraints.txt
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --all-extras --python-version 3.11 --upgrade --no-annotate \
	--custom-compile-command 'make constraints'
LOCAL_TESTS := --ignore=tests/cgroup2 --ignore=tests/cluster --ignore=tests/install --dist=worksteal
# Between them, these use every dependency and every extra.
LOWEST_TESTS := tests/cli/test_commands.py tests/cli/test_doctor.py tests/dashboard tests/integrations tests/operator \
	tests/cli/test_dev.py::test_saving_a_module_loads_it_anew_and_the_database_stays_up tests/rules/test_parsers.py \
	tests/library/test_arguments.py tests/library/test_enqueue.py tests/testing/test_assertions.py \
	tests/features/test_schedules.py tests/worker/test_metrics.py

.PHONY: help demo test lint format test-programs test-install test-lowest test-versions test-cgroup2 test-cluster
.PHONY: chaos chaos-cluster soak bench constraints

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s%s\n", $$1, $$2 }' Makefile

demo: .venv/has-embedded .venv/has-dashboard ## Run a worker on sample jobs and show how each ended
	@cd examples && ../$(BIN)/python -m shop.demo ../build/demo

test: .venv/has-test ## Run every test that needs no cluster and no network; ARGS go to pytest
	$(BIN)/pytest $(LOCAL_TESTS) --numprocesses=auto --maxprocesses=8 $(ARGS)

test-programs: .venv/has-test ## Run only the tests that need a program such as PgBouncer, and fail if it is absent
	$(BIN)/pytest $(LOCAL_TESTS) --numprocesses=4 -m system --require-programs $(ARGS)

test-install: .venv/has-test ## Install from a wheel and from a git URL, as an ordinary user
	$(BIN)/pytest tests/install --require-programs $(ARGS)

test-lowest: build/lowest/installed ## Run the tests that lean on libraries, with the lowest versions that we declare
	$(<D)/bin/pytest $(LOWEST_TESTS) --dist=worksteal --numprocesses=4 -m 'not system' $(ARGS)

# The pins are complete, and hold one pair that pip would refuse: see `constraints`.
build/lowest/installed: pyproject.toml constraints-lowest.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --no-deps --requirement constraints-lowest.txt --editable .
	@touch $@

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

test-cgroup2: .venv/has-test ## Test the memory guard and the kernel's kills on cgroup v2, as root
	tests/cgroup2/run $(ARGS)

test-cluster: .venv/has-test ## Run the tests on a throwaway Kubernetes cluster
	tests/cluster/run $(ARGS)

CHAOS_JOBS ?= 1000000
CHAOS_FAULTS ?= 500
chaos: .venv/has-test .venv/has-realistic ## Run a million jobs through 500 random faults; CHAOS_SEED picks other ones
	CHAOS_APP=realistic CHAOS_JOBS=$(CHAOS_JOBS) CHAOS_FAULTS=$(CHAOS_FAULTS) \
		$(BIN)/pytest tests/chaos/test_chaos.py -k every_promise --require-programs -rP --show-capture=stdout $(ARGS)

chaos-cluster: .venv/has-test ## Run 100,000 jobs through 60 pod deletions, rollouts, OOMs and operator restarts
	CHAOS_JOBS=100000 CHAOS_FAULTS=60 tests/cluster/run tests/cluster/test_chaos.py -rP --show-capture=stdout $(ARGS)

soak: .venv/has-test .venv/has-realistic ## Run a steady load for 30 minutes or SOAK_SECONDS; nothing may keep growing
	$(BIN)/pytest tests/chaos/soak.py -rP --show-capture=stdout $(ARGS)

# What tests/apps/realistic.py imports besides the `test` extra. No other test needs these.
.venv/has-realistic: constraints.txt | .venv/has-test
	$(BIN)/python $(INSTALL) boto3 pandas requests
	@touch $@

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

# kubernetes asks for a newer pydantic than our extra does. That is overridden, so that one venv can test both.
constraints: $(BIN)/python ## Pin the newest version of every dependency, and the lowest that we declare
	$(BIN)/python -m pip install --quiet uv
	$(COMPILE) --universal --output-file constraints.txt
	@mkdir -p build
	$(BIN)/python -m tests.support.bounds >build/bounds.txt
	grep '^pydantic==' build/bounds.txt | \
		$(COMPILE) --constraints build/bounds.txt --overrides - --output-file constraints-lowest.txt

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing QueueWorker with its $* extra into .venv"
	@$(BIN)/python $(INSTALL) --editable '.[$*]'
	@touch $@

# A failed attempt is removed, because Debian without python3-venv leaves one behind that has no pip.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.13")'
	@$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }
