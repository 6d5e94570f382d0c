# Each target makes the virtual environment if need be, and installs what it needs.
#
#   make demo [PORT=8000]   run the shop
#   make test [ARGS=...]    run the tests
#   make test-fast          run those that are quick, and need no server but Redis
#   make test-oldest        run those that depend on a version, on the oldest supported ones
#   make lint               check style, types, imports and migrations
#   make docs               build the manual as a site, in build/docs
#   make bench [ARGS=...]   run the benchmarks
#   make chaos [ARGS=...]   run the fault injection
#
# PYTHON= chooses the interpreter for a new environment, and VENV= its folder.

VENV ?= .venv
PORT ?= 8000
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest
PIP_INSTALL ?= $(BIN)/python -m pip install --disable-pip-version-check
INSTALL = sh scripts/quietly.sh $(PIP_INSTALL) --quiet $(CONSTRAINTS:%=--constraint %)

.PHONY: help demo test test-fast test-oldest lint docs bench chaos redis

help:
	@sed -n '/^$$/q; s/^# \{0,1\}//p' Makefile

# With exec, the demo gets the SIGTERM that make passes on.
demo: $(VENV)/.installed-demo $(if $(REDIS_URL),,redis)
	@exec $(BIN)/python manage.py demo --port $(PORT)

test: $(VENV)/.installed-test $(VENV)/.installed-mysqlclient redis
	$(PYTEST) -n 4 $(MARKERS:%=-m %) $(ARGS)

test-fast: $(VENV)/.installed-test redis
	$(PYTEST) -n 3 -m "not slow" $(ARGS)

test-oldest:
	@$(MAKE) --no-print-directory test VENV=.venv-oldest CONSTRAINTS=tests/oldest.txt \
		PYTHON=$(or $(PYTHON),python3.11) MARKERS=oldest

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run

docs: $(VENV)/.installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs
	@echo "Open build/docs/index.html."

bench: $(VENV)/.installed-bench $(VENV)/.installed-mysqlclient redis
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/.installed-test $(VENV)/.installed-mysqlclient redis
	$(BIN)/python -m tests.chaos $(ARGS)
	$(BIN)/python -m pytest --quiet tests/chaos --ignore tests/chaos/test_chaos.py

redis:
	@sh scripts/install-redis.sh

$(BIN)/pip:
	@sh scripts/make-venv.sh $(VENV) $(PYTHON)

$(VENV)/.installed-demo $(VENV)/.installed-bench: $(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	@echo "Installing what the $* needs. This can take a minute."
	@$(INSTALL) --editable '.[$*]'
	@touch $@

$(VENV)/.installed-docs: pyproject.toml | $(BIN)/pip
	@echo "Installing Sphinx. This can take a minute."
	@$(INSTALL) --editable '.[docs]'
	@touch $@

$(VENV)/.installed-test: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	@echo "Installing what the tests need. This can take a few minutes."
	@$(INSTALL) --editable '.[test]'
	@touch $@

$(VENV)/.installed-dev: pyproject.toml requirements.txt | $(BIN)/pip
	@echo "Installing the development tools. This can take a few minutes."
	@$(INSTALL) --requirement requirements.txt
	@touch $@

# MariaDB's driver is built from source. Without its C library, what needs it is skipped.
$(VENV)/.installed-mysqlclient: | $(BIN)/pip
	@for library in mysqlclient mariadb libmariadb; do \
		if pkg-config --exists $$library 2>/dev/null; then \
			echo "Installing mysqlclient."; $(INSTALL) mysqlclient && touch $@; exit; \
		fi; \
	done
