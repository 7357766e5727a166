PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH_VENV ?= .venv-torch
SELECTED ?= not exhaustive

.PHONY: install install-torch lab lab-torch test test-torch test-all lint demo findings pictures bench bench-audit bench-verdicts bench-quantised bench-torch-audit

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@

lab: install
	$(BIN)/trtlab lab

# Torch-TensorRT pins another TensorRT-RTX. Torch comes first, so that a CPU build of it is kept if there is one.
install-torch: $(TORCH_VENV)/.installed

$(TORCH_VENV)/.installed: pyproject.toml constraints.txt constraints-torch.txt
	$(PYTHON) -m venv $(TORCH_VENV)
	grep -v '^tensorrt_rtx' constraints.txt | cat - constraints-torch.txt > $(TORCH_VENV)/constraints.txt
	$(TORCH_VENV)/bin/pip install --quiet --no-compile $$(grep '^torch==' constraints-torch.txt)
	$(TORCH_VENV)/bin/pip install --quiet --no-compile --constraint $(TORCH_VENV)/constraints.txt --editable ".[torch,dev]"
	touch $@

lab-torch: install-torch
	$(TORCH_VENV)/bin/trtlab lab --notebook 07-torch-tensorrt

# The tests compare the pinned Torch-TensorRT with this newer one, on the same PyTorch and TensorRT-RTX.
$(TORCH_VENV)/newer-torch-tensorrt: $(TORCH_VENV)/.installed
	rm -rf $@
	$(TORCH_VENV)/bin/pip install --quiet --no-deps --target $@ torch-tensorrt-rtx==2.14.0

test-torch: install-torch $(TORCH_VENV)/newer-torch-tensorrt
	$(TORCH_VENV)/bin/pytest --numprocesses 2 --dist worksteal -m "$(SELECTED)" tests/torch_front_end

# The tests compare the pinned TensorRT-RTX with this older one.
$(VENV)/older-tensorrt: $(VENV)/.installed
	rm -rf $@
	$(BIN)/pip install --quiet --target $@ tensorrt-rtx==1.5.0.114

# They also check the names that trtlab uses against the bindings of these classic releases.
$(VENV)/classic-bindings: $(VENV)/.installed
	rm -rf $@
	for release in 10.8.0.43 10.16.1.11 11.4.0.106; do \
		$(BIN)/pip install --quiet --no-deps --target $@/$$release tensorrt-cu12-bindings==$$release || exit; done

# And they run conda-forge's pycuda, which needs no compiler, on a stand-in for the driver. That takes micromamba.
$(VENV)/pycuda: $(VENV)/.installed
	rm -rf $@
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge --no-deps \
		"pycuda=2025.1.1=py311*" "libboost=1.86" "libboost-python=1.86=py311*" "libcurand=10.3" libstdcxx libgcc

PYCUDA := $(if $(shell command -v micromamba),$(VENV)/pycuda)

test: install $(VENV)/older-tensorrt $(VENV)/classic-bindings $(PYCUDA)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "$(SELECTED)"

test-all:
	$(MAKE) test test-torch SELECTED=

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

findings: install
	$(BIN)/python tests/findings_pages.py

pictures: install
	$(BIN)/python tests/pictures.py

# ModelOpt pins its own onnx and ONNX Runtime.
build/audit/autocast_seconds: benchmarks/audit_peer.py
	$(PYTHON) -m venv build/audit/peer
	build/audit/peer/bin/pip install --quiet $$(grep '^torch==' constraints-torch.txt)
	build/audit/peer/bin/pip install --quiet "nvidia-modelopt[onnx]==0.49.0" transformers==5.27.1 sentencepiece matplotlib scikit-image
	build/audit/peer/bin/python benchmarks/audit_peer.py build/audit

build/large/gpt2_large.onnx: benchmarks/large_model_peer.py build/audit/autocast_seconds
	mkdir -p build/large
	build/audit/peer/bin/python benchmarks/large_model_peer.py build/large

bench-audit: install build/audit/autocast_seconds build/large/gpt2_large.onnx
	$(BIN)/python benchmarks/audit.py build/audit
	$(BIN)/python benchmarks/large_models.py build/large

build/verdicts/gpt2.onnx: benchmarks/verdict_models.py build/audit/autocast_seconds
	mkdir -p build/verdicts
	build/audit/peer/bin/python benchmarks/verdict_models.py build/verdicts

bench-verdicts: install build/verdicts/gpt2.onnx
	$(BIN)/python benchmarks/verdicts.py build/verdicts

build/quantised/minilm.modelopt.onnx: benchmarks/quantised_models.py build/audit/autocast_seconds
	mkdir -p build/quantised
	build/audit/peer/bin/python benchmarks/quantised_models.py build/quantised

bench-quantised: install build/quantised/minilm.modelopt.onnx
	$(BIN)/python benchmarks/quantised.py build/quantised

build/transformers: $(TORCH_VENV)/.installed
	$(TORCH_VENV)/bin/pip install --quiet --constraint $(TORCH_VENV)/constraints.txt --target $@ transformers==5.27.1

bench-torch-audit: install-torch build/transformers
	PYTHONPATH=build/transformers $(TORCH_VENV)/bin/python benchmarks/torch_audit.py

bench: install install-torch bench-torch-audit bench-audit bench-verdicts bench-quantised
	$(BIN)/python benchmarks/throughput.py
	$(BIN)/python benchmarks/screening.py --whole
	$(BIN)/python benchmarks/screening.py
	$(BIN)/python benchmarks/screening.py --variants --sample 100
	$(BIN)/python benchmarks/rewrites.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/maps.py
	$(BIN)/python benchmarks/coverage_search.py
	$(BIN)/python benchmarks/coverage_cost.py
	$(TORCH_VENV)/bin/python benchmarks/coverage_cost.py
	$(TORCH_VENV)/bin/python benchmarks/torch_scan.py
