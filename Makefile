PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CONSTRAINTS ?= constraints.txt
NEWEST_PYTHON ?= python3.13
MARKS := not slow
INSTALL := $(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS)

.PHONY: demo test test-slow lint docs notebooks benchmarks test-versions test-oldest test-newest

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

# One thread a worker: the tests' networks are too small to gain from more.
test: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal \
		-m "$(MARKS)" $(ARGS)

test-slow:
	$(MAKE) test MARKS=slow

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# From nothing each time, so that no stale page can hide a broken link.
docs: $(VENV)/.docs
	rm -rf build/pages build/doctrees build/site
	mkdir -p build/pages
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs \
		--doctree-dir build/doctrees build/pages build/site
	@echo "Open build/site/index.html"

notebooks: $(VENV)/.notebooks
	$(BIN)/python -m examples.run_notebooks

benchmarks: $(VENV)/.benchmarks
	$(BIN)/python -m examples.benchmarks $(ARGS)

test-versions: test-oldest test-newest

test-oldest:
	$(PYTHON) .ci/oldest.py > .venv-oldest.txt
	$(MAKE) test MARKS= VENV=.venv-oldest CONSTRAINTS=.venv-oldest.txt

# scikit-survival holds scikit-learn back, so it goes, and its tests skip.
test-newest: NEWEST := VENV=.venv-newest PYTHON=$(NEWEST_PYTHON) CONSTRAINTS=/dev/null
test-newest:
	$(MAKE) .venv-newest/.test $(NEWEST)
	.venv-newest/bin/python -m pip uninstall --quiet --yes scikit-survival
	.venv-newest/bin/python -m pip install --quiet --upgrade scikit-learn
	$(MAKE) test MARKS= $(NEWEST)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test $(VENV)/.docs $(VENV)/.notebooks $(VENV)/.benchmarks: $(VENV)/.%: $(VENV)/.package
	$(INSTALL) --editable ".[$*]"
	touch $@
