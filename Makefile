BIN := .venv/bin

.PHONY: demo test lint bench setup

demo: setup
	@$(BIN)/dynwf demo

test:
	@scripts/setup test
	PATH="$(CURDIR)/.tools/pnpm/node_modules/.bin:$$PATH" $(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: setup
	$(BIN)/ruff check --no-cache
	$(BIN)/ruff format --no-cache --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench:
	@scripts/setup test
	PATH="$(CURDIR)/.tools/pnpm/node_modules/.bin:$$PATH" $(BIN)/python -m benchmarks $(ARGS)

setup:
	@scripts/setup
