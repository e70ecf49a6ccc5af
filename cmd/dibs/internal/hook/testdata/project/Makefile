PYTHON ?= python
.PHONY: lint train eval test plots bench all queue clean
lint:
	ruff check .
train:
	$(PYTHON) train.py --config configs/base.yaml
eval:
	$(PYTHON) evaluate.py
test:
	$(PYTHON) -m pytest tests
plots:
	$(PYTHON) plot_loss.py
build/saxpy: kernels/saxpy.cu
	mkdir -p build && nvcc -O2 -o $@ $<
bench: build/saxpy
	./build/saxpy
all: train plots
queue:
	dibs submit -- $(PYTHON) train.py
clean:
	rm -rf build
