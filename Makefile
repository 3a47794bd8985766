BIN := .venv/bin
# One more than there are cores, since many tests wait.
WORKERS ?= $(shell expr $$(nproc) + 1)

.PHONY: demo test lint bench chaos setup

demo: setup
	@$(BIN)/dynwf demo

test:
	@scripts/setup test
	PATH="$(CURDIR)/.tools/pnpm/node_modules/.bin:$$PATH" $(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: setup
	$(BIN)/ruff check --no-cache
	$(BIN)/ruff format --no-cache --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench:
	@scripts/setup test
	PATH="$(CURDIR)/.tools/pnpm/node_modules/.bin:$$PATH" $(BIN)/python -m benchmarks $(ARGS)

chaos:
	@scripts/setup test
	$(BIN)/python -m tests.faults.chaos $(ARGS)

setup:
	@scripts/setup
