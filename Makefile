PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A folder of real manifests, for the checks and benchmarks that can use one.
CORPUS ?=
WITH_CORPUS := $(if $(CORPUS),--corpus=$(CORPUS))
# The tests start hundreds of Python processes, and each would compile the library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench soak

demo: $(VENV)/.testing
	$(BIN)/reconcilekit demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder -m "not slow" $(WITH_CORPUS) $(ARGS)

# It writes its figures into docs/benchmarks.md and README.md.
# A missed target is reported. With ARGS=--fail-on-miss it also fails the run.
bench: $(VENV)/.bench
	$(BIN)/pytest benchmarks --timeout 1800 --durations 20 --publish $(WITH_CORPUS) $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/pytest tests/test_soak.py tests/test_lifecycle.py tests/test_database_lives.py -n 3 --dist loadfile \
		-rfEP --show-capture=stdout --soak-rounds 60 --soak-lives 10 --soak-mutants $(ARGS)
	$(BIN)/pytest tests/rollout/test_bad_releases.py --soak-fleet 50 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One stamp per extra: .venv/.testing, .venv/.dev, .venv/.bench
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
