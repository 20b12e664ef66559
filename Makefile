# Each target installs what it needs into .venv/ and .tools/.

PYTHON ?= python3
# Tests spend much of their time waiting for other processes.
JOBS ?= 4
BIN := .venv/bin
UV := .tools/bin/uv
PYPY := .tools/bin/pypy3
PYPY_PACKAGES := .tools/pypy-packages
OPTEE := .tools/optee/complete
NPM := PATH="$(CURDIR)/.tools/bin:$$PATH" npm

export UV_COMPILE_BYTECODE := 1
# Many CI images set this. The tests start the command thousands of times, and each start would
# compile the project again.
unexport PYTHONDONTWRITEBYTECODE

# Installs tools that one can do without: what needs a missing one says so, and is skipped.
want = for tool in $(1); do test -x .tools/bin/$$tool || $(PYTHON) scripts/install_tool.py $$tool || true; done

.PHONY: demo check test bench chaos fuzz lint lint-js lint-c format npm-package test-cpython test-quick test-processes test-long test-tools test-pypy test-images test-edge test-edge-story edge-size install clean

demo: install
	@$(BIN)/pubsub-sgx demo

check: lint test-quick

# The linters, the tests on PyPy and the downloads each use one core, so two run at a time.
test: install $(PYPY) node_modules
	@$(MAKE) --no-print-directory --jobs 2 test-pypy lint test-tools
	@$(MAKE) --no-print-directory test-cpython

# BENCH_FLAGS is for `pubsub-sgx bench all`, as in: make bench BENCH_FLAGS="--only latency"
bench: install $(PYPY)
	@$(call want,nats-server mosquitto)
	-@$(MAKE) --silent -C edge native
	$(BIN)/pubsub-sgx bench all --out docs/design/performance $(BENCH_FLAGS)

chaos: install $(PYPY)
	@$(call want,nats-server)
	PYTHONPATH=tests $(BIN)/python -m chaos

fuzz: $(UV)
	@$(UV) sync --quiet --locked --all-extras --group fuzz --python $(PYTHON)
	PYTHONPATH=tests $(BIN)/python -m fuzz
	@$(call want,clang)
	$(MAKE) -C edge fuzz CLANG=$(CURDIR)/.tools/bin/clang

lint: install lint-js lint-c
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-js: node_modules
	@if test -d node_modules; then $(NPM) run --silent lint; fi

lint-c: install
	@if command -v $(CC) > /dev/null; then $(MAKE) --silent -C edge lint; \
	else echo "There is no C compiler, so edge/ is not linted"; test -z "$$CI"; fi

format: install
	@$(MAKE) --silent -C edge format
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# The TypeScript client, as dist/pubsub-sgx-client-VERSION.tgz.
npm-package: node_modules
	mkdir -p dist
	$(NPM) pack --silent --pack-destination dist

test-cpython: test-quick test-processes

test-quick: install
	$(BIN)/pytest -q --numprocesses auto --dist loadfile --no-processes

test-processes: test-tools
	$(BIN)/pytest -q --numprocesses $(JOBS) --dist loadfile -m "processes and not long"

test-long: test-tools
	$(BIN)/pytest -q --numprocesses 2 -m long

test-tools: install $(PYPY) node_modules
	@$(call want,wrk gor nats-server docker-compose helm promtool chromium firefox node)
	@$(call want,mosquitto_pub mosquitto_sub)

# Needs Docker, Podman or Buildah, of which BUILDER may name one, and so is not part of `make test`.
# CI=1 makes a missing tool fail it, where a test would otherwise skip.
test-images: install $(PYPY)
	@$(call want,docker-compose)
	CI=1 $(BIN)/pytest -q tests/docker/built_images.py

# These boot OP-TEE under QEMU. `make test` runs the same tests natively.
test-edge: test-edge-story
	$(MAKE) --silent -C edge/optee lint size
	CI=1 $(BIN)/pytest -q --optee tests/edge/dataplane --ignore tests/edge/dataplane/test_builds.py

test-edge-story: install $(OPTEE)
	@$(call want,nats-server)
	$(MAKE) --silent -C edge/optee machine
	CI=1 $(BIN)/pytest -q --optee tests/edge/test_story.py

edge-size: install $(OPTEE)
	@$(MAKE) --silent -C edge/optee size

# Only pytest is installed here, which shows that these packages need nothing else.
test-pypy: $(PYPY_PACKAGES)
	PYTHONPATH=schemas:policy:matcher:$(PYPY_PACKAGES) $(PYPY) -S -m pytest -q \
		tests/schemas tests/policy tests/matcher

# Without PyPy the broker still runs, on CPython, and says so.
install: $(UV)
	@$(UV) sync --quiet --locked --all-extras --python $(PYTHON)
	@$(call want,pypy3)

node_modules: package-lock.json
	@$(call want,node npm)
	@if $(NPM) --version > /dev/null 2>&1; \
	then $(NPM) ci --ignore-scripts --no-audit --no-fund --loglevel error && touch $@; \
	else echo "There is no Node, so the JavaScript is neither linted nor tested"; test -z "$$CI"; fi

$(UV):
	@$(PYTHON) scripts/install_tool.py uv

$(PYPY): | $(UV)
	@$(PYTHON) scripts/install_tool.py pypy3

$(OPTEE):
	@$(PYTHON) scripts/install_optee.py

$(PYPY_PACKAGES): | $(PYPY)
	$(UV) pip install --quiet --python $(PYPY) --target $@ "pytest>=8,<9" "pytest-timeout>=2,<3"

clean:
	rm -rf .venv .tools dist node_modules edge/build
