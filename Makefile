# `make setup TORCH=cpu` takes PyTorch's small CPU build in place of the 5 GB default.
PYTHON ?= python3
COMPOSE ?= docker compose
BIN := .venv/bin
VENDOR := web/static/vendor
FAULT_TESTS := $(addprefix tests/integration/,test_chaos.py test_history_faults.py test_http_recovery.py)

# Containers often set this. Each process that a test starts would then compile its imports again, for seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-install lint lint-console lint-compose vendor bench chaos lock docs

setup: .venv/installed .venv/kernels

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "fewfix requires Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python $(if $(TORCH),--torch-backend $(TORCH)) \
		--constraint constraints.txt --editable '.[dev]'
	@touch $@

# The kernels whose sources have changed are compiled. The imports compile the bytecode that the commands load.
.venv/kernels: $(shell find $(dir $(wildcard */py.typed)) -name '*.py') .venv/installed
	@echo "Compiling the kernels"
	@$(BIN)/python -m fewfix.cli.precompile
	@$(BIN)/python -c 'import fewfix.cli.main, fewfix.streams.worker, fewfix.web.server, fewfix.surveys.locator.estimator'
	@touch $@

demo: setup
	$(BIN)/fewfix demo

# Most integration tests wait for timeouts, so there are more test processes than cores.
test: setup node_modules/.package-lock.json
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadgroup $(addprefix --ignore=,$(FAULT_TESTS))

test-install: | $(BIN)/uv
	UV=$(abspath $(BIN)/uv) UV_PYTHON=$(PYTHON) $(if $(TORCH),UV_TORCH_BACKEND=$(TORCH)) tests/install.sh

lint-compose:
	FEWFIX_TOKEN=any FEWFIX_DATABASE_PASSWORD=any $(COMPOSE) --profile mqtt config --quiet

node_modules/.package-lock.json: package.json package-lock.json
	npm ci

lint-console: node_modules/.package-lock.json
	node_modules/.bin/biome check --error-on-warnings
	node_modules/.bin/prettier --check --log-level warn 'web/static/**/*.{js,ts,css}' '!$(VENDOR)'
	node_modules/.bin/tsc

vendor: node_modules/.package-lock.json
	grep -v '^#' $(VENDOR)/files.txt | while read -r source target; do \
		mkdir -p $(VENDOR)/$${target%/*} && cp node_modules/$$source $(VENDOR)/$$target || exit; \
	done

lint: .venv/installed lint-console
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/pyright

# Quix Streams needs rocksdict, which has no build for Python 3.15. It runs a copy of fewfix without 3.15's lazy imports.
.venv/quix: benchmarks/contenders/requirements.txt $(shell find schemas models -name '*.py') | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python 3.14 $@
	$(BIN)/uv pip install --quiet --python $@ --requirement $<
	find schemas models -name '*.py' -o -name '*.safetensors' | while read -r file; do \
		copy=$@/lib/python3.14/site-packages/fewfix/$$file; mkdir -p $${copy%/*}; \
		case $$file in *.py) sed 's/^lazy //' $$file;; *) cat $$file;; esac > $$copy; \
	done

# A benchmark fails if it misses its target. The others still run.
bench: setup .venv/quix
	@status=0; for name in throughput scaling latency width teaching isolation commands http bridge console \
			locate history_writes history_queries first_run; do \
		$(BIN)/python -m benchmarks.$$name || status=1; \
	done; OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.csi_speed && exit $$status

# Each part fails on its first violation. The others still run.
chaos: setup
	@status=0; REQUIRE_KAFKA=1 $(BIN)/pytest $(FAULT_TESTS) || status=1; \
	for name in run upgrade mutant outage poison flood soak; do \
		echo "== chaos.$$name"; $(BIN)/python -m chaos.$$name || status=1; \
	done; exit $$status

lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.15 --extra dev --no-annotate \
		--custom-compile-command 'make lock' --output-file constraints.txt pyproject.toml

docs: .venv/installed
	$(BIN)/python docs/generate_reference.py
