PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
COMPILED = setup.py $(shell find src -name '*.pyx' -o -name '*.px[di]' -o -name '*.h')
# A copy of crx.data for the benchmarks; without one they ask OpenML.
CREDIT ?=
# A folder of TabArena's tables, laid out as bench/arena.py says; without one that part is skipped.
ARENA ?=
# Folders laid out as bench/amounts.py and bench/series.py say; each part is skipped without its own.
AMOUNTS ?=
SERIES ?=

.PHONY: demo test lint test-one-lane test-asan test-lowest test-no-avx test-arm test-wheel wheel bench figures

demo: $(VENV)/built
	$(BIN)/python -m vmse

test: $(VENV)/has-test
	$(BIN)/python -m pytest

lint: $(VENV)/has-lint $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(filter-out %.py %.h,$(COMPILED))
	$(BIN)/mypy

$(VENV)/built: pyproject.toml $(COMPILED)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/built
	$(BIN)/pip install --quiet --group $*
	touch $@

wheel: $(VENV)/has-build
	rm -rf dist
	$(BIN)/python -m build

test-wheel: wheel
	PYTHON=$(PYTHON) tools/check-install dist/*.whl
	PYTHON=$(PYTHON) tools/check-install git+file://$(CURDIR)

test-one-lane test-asan test-lowest test-no-avx test-arm: test-%: $(VENV)/has-test $(VENV)/has-build
	VENV=$(abspath $(VENV)) tools/test-variant $*

# The steps that time nothing come first.
bench: $(VENV)/has-bench
	$(BIN)/python bench/accuracy.py ablations $(if $(CREDIT),--credit $(CREDIT))
	$(BIN)/python bench/accuracy.py surrogates
	$(BIN)/python bench/quantiles.py sets $(if $(CREDIT),--credit $(CREDIT))
	$(if $(AMOUNTS),$(BIN)/python bench/amounts.py $(AMOUNTS),@echo "Skipping counts: no AMOUNTS folder")
	$(if $(SERIES),$(BIN)/python bench/series.py $(SERIES),@echo "Skipping forecasts: no SERIES folder")
	$(BIN)/python bench/constraints.py
	$(BIN)/python bench/time_limits.py
	$(BIN)/python bench/updating.py
	$(BIN)/python bench/sparse.py
	$(BIN)/python bench/robust.py
	$(BIN)/python bench/shipping.py
	$(BIN)/python bench/explaining.py
	$(BIN)/python bench/quantiles.py quantiles $(if $(CREDIT),--credit $(CREDIT))
	for level in $$($(BIN)/python -c 'import vmse._kernel as k; print(*k.available_levels())'); do \
	  VMSE_SIMD=$$level $(BIN)/python -m pytest -q bench/test_kernel.py --record kernel-$$level || exit; \
	done
	$(BIN)/python -m pytest -q bench/test_calls.py --record calls
	$(BIN)/python -m pytest -q bench/test_smoother.py --record smoother
	$(BIN)/python bench/accuracy.py tables $(if $(CREDIT),--credit $(CREDIT))
	$(if $(ARENA),$(BIN)/python bench/arena.py $(ARENA),@echo "Skipping TabArena: no ARENA folder")
	$(BIN)/python bench/report.py

figures: $(VENV)/has-bench
	$(BIN)/python bench/replicate_lemaire.py $(CREDIT)
	$(BIN)/python bench/replicate_grandvalet.py
	$(BIN)/python bench/draw_plots.py
