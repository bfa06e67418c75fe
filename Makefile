# Needs only Python 3.11 or later and make. Each target builds the virtual environment that it needs.
#   PYTHON=python3.13   selects the interpreter
#   ARGS='...'          goes to the appliance, pytest or the benchmark

PYTHON ?= python3

PYTHON_VERSION := $(shell $(PYTHON) -c 'import sys; sys.version_info < (3, 11) or print(sys.version.split()[0])')
ifeq ($(PYTHON_VERSION),)
$(error $(PYTHON) is not Python 3.11 or later: choose one with PYTHON=/path/to/python)
endif

RUN_ENV := .venvs/$(PYTHON_VERSION)-run
DEV_ENV := .venvs/$(PYTHON_VERSION)-dev
PEERS_ENV := .venvs/$(PYTHON_VERSION)-peers

.PHONY: run test lint bench system-packages

run: $(RUN_ENV)/ready
	@$(RUN_ENV)/bin/lingxi-appliance $(ARGS)

test: $(DEV_ENV)/ready system-packages
	$(DEV_ENV)/bin/python -m pytest --numprocesses auto $(ARGS)

lint: $(DEV_ENV)/ready
	$(DEV_ENV)/bin/ruff check .
	$(DEV_ENV)/bin/ruff format --check .
	$(DEV_ENV)/bin/mypy --strict
	$(DEV_ENV)/bin/lint-imports

bench: $(DEV_ENV)/ready $(PEERS_ENV)/ready system-packages
	$(DEV_ENV)/bin/python -m tests.benchmarks --peers-python $(PEERS_ENV)/bin/python $(ARGS)

system-packages:
	@$(PYTHON) -m tests.support.programs

# Always from scratch, so that a dropped dependency is really gone. `ready` marks a finished install.
define build_env
$(PYTHON) -m venv --clear $(@D)
$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(1)
@touch $@
endef

$(RUN_ENV)/ready: pyproject.toml constraints.txt
	$(call build_env,--constraint constraints.txt --editable .)

$(DEV_ENV)/ready: pyproject.toml constraints.txt
	$(call build_env,--constraint constraints.txt --editable '.[dev]')

$(PEERS_ENV)/ready: tests/benchmarks/peers.txt
	$(call build_env,--requirement $<)
