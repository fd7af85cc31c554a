PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
READY := .venv/.installed
DENO := cd web && DENO_NO_UPDATE_CHECK=1 ../$(BIN)/deno

# Without bytecode on disk, every test process would compile the package and the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test e2e web demo lint bench compare format docs screenshot constraints

test: web
	$(BIN)/pytest -q -n 4 --dist worksteal -m "not e2e"

e2e: web
	$(BIN)/pytest -q -n 2 --dist loadfile -m e2e

web: $(READY)
	$(BIN)/python web/build.py

demo: $(RUNNABLE)
	$(BIN)/moorage demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/reference.py --check
	$(BIN)/python scripts/web_types.py
	$(DENO) fmt -q --check
	$(DENO) lint -q
	$(DENO) check -q --frozen-lockfile src

format: $(READY)
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .
	$(DENO) fmt -q

bench: web
	set -e; for name in recovery safety undo long_session scale context terminal web acp fleet; do $(BIN)/python -m benchmarks.$$name; done

compare: $(RUNNABLE)
	@$(BIN)/python -m benchmarks.compare $(ARGS)

docs: $(READY)
	$(BIN)/python scripts/reference.py

screenshot: web
	$(BIN)/python -m scripts.screenshot
	$(BIN)/python -m scripts.web_screenshots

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
