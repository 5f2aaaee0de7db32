PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test check versions

run: .venv/installed
	$(BIN)/fqi-jax mountain-car --episodes 100,300,1000,3000

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The quick tests, at the lowest versions that pyproject.toml allows and at the newest.
versions: .venv/installed-dev
	$(call quick_tests,lowest-direct,3.11)
	$(call quick_tests,highest,>=3.12)

# uv looks for a Python on PATH, where pyenv shows only those in PYENV_VERSION.
# It installs no bytecode, so the first import must be allowed to write it.
define quick_tests
	PYENV_VERSION=$$(pyenv versions --bare 2>/dev/null | paste -sd: -) \
		$(BIN)/uv venv --quiet --clear --no-project --python '$(2)' .venv/$(1)
	$(BIN)/uv pip install --quiet --python .venv/$(1) --resolution $(1) --editable '.[dev]'
	PYTHONDONTWRITEBYTECODE= .venv/$(1)/bin/pytest -n 2 --dist worksteal -m quick
endef

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
