PYTHON ?= python3
# Pinned for development; the package itself takes any torch from 2.6 on.
TORCH ?= torch==2.13.0
CONDA ?= micromamba
BIN := .venv/bin
OLDEST := .venv-oldest
export TOKENPIPE_TEST_DATA ?= $(abspath $(wildcard ../shared/data))
# One thread for each worker, or they fight over the cores. With worksteal, neighbouring tests share a worker
# and the tokenizers that it has opened, and an idle worker takes over half of another's queue.
pytest = OMP_NUM_THREADS=1 $(1)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(2) $(ARGS)

.PHONY: demo test test-full lint bench gpu-check test-oldest

demo: .venv/.base
	$(BIN)/tokenpipe demo $(FILE)

# Every feature once.
test: .venv/.dev
	$(call pytest,$(BIN),-m "not full")

# The rest: sweeps, most exports, notebooks, Ray, the wheel and the C++ build.
# Ray gets a new process: from one that has run the other tests, its cluster may fail to start.
test-full: .venv/.dev
	$(call pytest,$(BIN),-m full --ignore tests/corpus/test_ray.py)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest tests/corpus/test_ray.py $(ARGS) || test $$? = 5  # 5: ARGS chose none

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# With the machine's own Python, since the torch in .venv may be built for the CPU.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(ARGS)

# The oldest versions that we support, with the real torchtext, which only conda-forge builds for them.
test-oldest: $(OLDEST)/.test
	$(call pytest,$(OLDEST)/bin)

.venv/.base: setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet $(TORCH) --editable ".[dev]"
	touch $@

# tokenizers 1.0 is a peer too, and goes beside the 0.23 that transformers needs.
.venv/.bench: .venv/.dev
	$(BIN)/pip install --quiet $(TORCH) --editable ".[bench]"
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/tokenizers-1 "tokenizers==1.0.*"
	touch $@

$(OLDEST)/.test: setup.cfg
	test -x $(OLDEST)/bin/pip || $(CONDA) create --yes --quiet --prefix ./$(OLDEST) --channel conda-forge \
		python=3.10 "pytorch=2.6.*=cpu*" torchtext=0.18 pip
	$(OLDEST)/bin/pip install --quiet "numba==0.61.*" --editable ".[test]"
	touch $@
