# Each target installs what it needs into .venv/ and .tools/.

PYTHON ?= python3
BIN := .venv/bin
UV := .tools/bin/uv
PYPY := .tools/bin/pypy3
PYPY_PACKAGES := .tools/pypy-packages

export UV_COMPILE_BYTECODE := 1

.PHONY: demo test lint format test-cpython test-pypy install clean

demo: install
	@$(BIN)/pubsub-sgx demo

test: lint test-pypy test-cpython

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

test-cpython: install $(PYPY)
	$(BIN)/pytest -q

# Only pytest is installed here, which shows that these packages need nothing else.
test-pypy: $(PYPY_PACKAGES)
	PYTHONPATH=schemas:policy:matcher:$(PYPY_PACKAGES) $(PYPY) -S -m pytest -q \
		tests/schemas tests/policy tests/matcher

# Without PyPy the broker still runs, on CPython, and says so.
install: $(UV)
	@$(UV) sync --quiet --locked --all-extras --python $(PYTHON)
	@test -x $(PYPY) || $(PYTHON) scripts/install_tool.py pypy3 || true

$(UV):
	@$(PYTHON) scripts/install_tool.py uv

$(PYPY): | $(UV)
	@$(PYTHON) scripts/install_tool.py pypy3

$(PYPY_PACKAGES): | $(PYPY)
	$(UV) pip install --quiet --python $(PYPY) --target $@ "pytest>=8,<9" "pytest-timeout>=2,<3"

clean:
	rm -rf .venv .tools dist
