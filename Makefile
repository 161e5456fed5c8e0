# Each target makes the environment that it needs in .venv.
PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/demo.installed
	$(BIN)/coma demo

test: .venv/test.installed
	$(BIN)/pytest --device $(DEVICE)

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench.installed
	@test -n "$(DATA)" || { echo "Give the folder of faces: make bench DATA=DIR"; exit 2; }
	for name in sweep remedies aligners boosting detection networks naming copies untuned scale wide; do \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/$$name.py "$(DATA)" --device $(DEVICE) || exit 1; \
	done
	$(BIN)/python benchmarks/intervals.py

.venv/%.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
