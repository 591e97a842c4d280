PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test golden

# Status 1 means that a diff was printed, which is what the demo is for.
demo: $(READY)
	@$(BIN)/torchmend fix examples/gated_mixer.py; test $$? -eq 1

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --maxprocesses 4

golden: $(READY)
	$(BIN)/pytest -q tests/test_golden.py --update-golden

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
