PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
READY := .venv/.installed

.PHONY: test e2e demo lint bench format docs screenshot constraints

test: $(READY)
	$(BIN)/pytest -q -n 4 --dist worksteal -m "not e2e"

e2e: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadfile -m e2e

demo: $(RUNNABLE)
	$(BIN)/moorage demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/reference.py --check

format: $(READY)
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .

bench: $(READY)
	set -e; for name in recovery safety undo long_session scale context terminal acp fleet; do $(BIN)/python -m benchmarks.$$name; done

docs: $(READY)
	$(BIN)/python scripts/reference.py

screenshot: $(READY)
	$(BIN)/python -m scripts.screenshot

constraints: $(READY)
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o constraints.txt

$(RUNNABLE): pyproject.toml constraints.txt
	$(call install,.)

$(READY): pyproject.toml constraints.txt
	$(call install,.[dev])
	touch $(RUNNABLE)

define install
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Moorage needs Python 3.11 or newer. Name one with PYTHON=python3.11.")'
	@echo "Installing into .venv, which takes a minute or two."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '$(1)'
	touch $@
endef
