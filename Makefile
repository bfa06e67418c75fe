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
LITELLM_ENV := .venvs/$(PYTHON_VERSION)-litellm

.PHONY: run test lint lint-web bench system-packages

run: $(RUN_ENV)/ready
	@$(RUN_ENV)/bin/lingxi-appliance $(ARGS)

test: $(DEV_ENV)/ready system-packages
	$(DEV_ENV)/bin/python -m pytest --numprocesses auto $(ARGS)

lint: $(DEV_ENV)/ready lint-web
	$(DEV_ENV)/bin/ruff check .
	$(DEV_ENV)/bin/ruff format --check .
	$(DEV_ENV)/bin/mypy --strict
	$(DEV_ENV)/bin/lint-imports

ifneq ($(shell command -v npm),)
lint-web: node_modules/ready
	node_modules/.bin/tsc
	node_modules/.bin/biome ci --error-on-warnings
else
lint-web:
	@echo "web/ is not checked: Node is not installed (Debian package: npm)" >&2; test "$$CI" != true
endif

bench: $(DEV_ENV)/ready $(PEERS_ENV)/ready $(LITELLM_ENV)/ready system-packages
	$(DEV_ENV)/bin/python -m tests.benchmarks --peers-python $(PEERS_ENV)/bin/python \
		--litellm $(LITELLM_ENV)/bin/litellm $(ARGS)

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

node_modules/ready: package.json
	npm install --no-package-lock --no-audit --no-fund --ignore-scripts
	@touch $@

$(LITELLM_ENV)/ready: tests/benchmarks/litellm.txt
	$(call build_env,--requirement $<)

$(PEERS_ENV)/ready: tests/benchmarks/peers.txt
	$(call build_env,--requirement $<)
