PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install lab test lint demo bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

lab: install
	$(BIN)/trtlab lab

# The tests compare the pinned TensorRT-RTX with this older one.
$(VENV)/older-tensorrt: $(VENV)/.installed
	rm -rf $@
	$(BIN)/pip install --quiet --target $@ tensorrt-rtx==1.5.0.114

test: install $(VENV)/older-tensorrt
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The scan exits with 1 because it finds real faults.
demo: install
	rm -rf demo
	$(BIN)/trtlab scan ConvTranspose --sample 400 -o demo/deconv.trtlab --report demo/deconv.html; test $$? -le 1
	$(BIN)/python -c "import trtlab; trtlab.load('demo/deconv.trtlab').heatmap().savefig('demo/deconv.png')"
	@echo "Wrote demo/deconv.png"
	$(BIN)/trtlab export demo/deconv.trtlab -o demo/regressions --per-cause 3
	@echo "They fail until TensorRT is fixed: $(BIN)/pytest demo/regressions"

bench: install
	$(BIN)/python benchmarks/throughput.py
	$(BIN)/python benchmarks/model.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/maps.py
