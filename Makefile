# Each target makes the environment that it needs in .venv.
PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint docs bench

demo: .venv/demo.installed
	$(BIN)/coma demo

test: .venv/test.installed
	$(BIN)/pytest --device $(DEVICE) --numprocesses 2 --dist loadfile

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/test.installed
	$(BIN)/python docs/make_reference.py
	$(BIN)/python docs/run_notebooks.py

bench: .venv/bench.installed
	@test -n "$(DATA)" || { echo "Give the folder of faces: make bench DATA=DIR"; exit 2; }
	for name in sweep remedies aligners boosting detection networks hardening video naming copies untuned scale wide; do \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/$$name.py "$(DATA)" --device $(DEVICE) || exit 1; \
	done
	$(BIN)/python benchmarks/intervals.py

.venv/%.installed: pyproject.toml
	test -d $(BIN) || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
