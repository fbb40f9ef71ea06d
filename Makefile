# Every target but gpu-check sets up .venv by itself. Python 3.11 or later is all that it needs.

PYTHON ?= python3
BIN := .venv/bin

# The extra that suits the installed NVIDIA driver: cuda12, cuda13, or none. A newer driver runs
# an older CUDA.
CUDA_EXTRA ?= $(shell nvidia-smi 2>/dev/null | awk -F'CUDA[A-Z ]* Version: *' \
	'NF > 1 { if ($$2 + 0 >= 13) print "cuda13"; else if ($$2 + 0 >= 12) print "cuda12"; exit }')
CUDA_EXTRA := $(CUDA_EXTRA)
GPU := $(CUDA_EXTRA:%=.venv/has-%)

.PHONY: help demo test lint bench gpu-check clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: .venv/has-core $(GPU) ## Cluster real data, on the GPU if there is one
	@$(BIN)/python examples/demo.py

# Without bytecode, each of the many interpreters that the tests start would compile its imports.
test: .venv/has-dev .venv/spark-3.5 .venv/nvrtc-12.8 $(GPU) ## Run the tests (ARGS= goes to pytest)
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n auto --dist loadgroup --maxprocesses 8 $(ARGS)

lint: .venv/has-dev ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Where these variables are set, they pin OpenBLAS to an older kernel, which would slow the peers.
bench: .venv/has-bench ## Time the CPU path beside its peers, and update the docs (ARGS=--help, DATA=folder)
	@env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE \
		$(BIN)/python -m bench $(if $(DATA),--data "$(DATA)") $(ARGS)

# A rehearsal is for machines with no GPU, whose Python is unlikely to have the libraries.
gpu-check: $(if $(REHEARSE),.venv/has-dev) ## Test and time a GPU, installing nothing (PEERS=folder, REHEARSE=1)
	@$(if $(REHEARSE),$(BIN)/python,$(PYTHON)) -m bench.gpu_check \
		$(if $(REHEARSE),--rehearse) $(if $(PEERS),--peers "$(PEERS)") $(ARGS)

clean: ## Remove the environment and everything built
	rm -rf .venv build dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'gpukm needs Python 3.11 or later. Name one with: make PYTHON=python3.12'; exit 1; }
	$(PYTHON) -m venv .venv

# The tests of the Spark layer run on the oldest Spark too, from a folder of its own.
.venv/spark-3.5: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --no-compile --target $@ 'pyspark==3.5.*'

# The kernels are compiled by the oldest NVRTC too.
.venv/nvrtc-12.8: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --no-compile --target $@ \
		'nvidia-cuda-nvrtc-cu12==12.8.*; sys_platform == "linux"' \
		'cuda-bindings==12.9.*; sys_platform == "linux"'
	@mkdir -p $@

.venv/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
