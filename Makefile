PYTHON ?= python3
BIN := .venv/bin
CRDS := charts/kernelyard/templates/crds.yaml
# Tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint installs generate images chaos bench

demo: .venv/ready  ## Run a short session on a temporary local stack
	$(BIN)/python examples/demo.py

test: .venv/ready  ## Run every test; those that need a node skip where none can run
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m kernelyard_crds.generator | diff -u $(CRDS) -
	mkdir -p build/docs && $(BIN)/python -m kernelyard_dev.reference_docs build/docs
	for page in build/docs/*; do diff -u docs/$$(basename $$page) $$page || exit 1; done

installs: .venv/ready  ## Install from a wheel, from a git URL and the client alone, and use each
	$(BIN)/python e2e/installs.py

generate:  ## Write what is generated from the code
	$(BIN)/python -m kernelyard_crds.generator > $(CRDS)
	$(BIN)/python -m kernelyard_dev.reference_docs docs

images:  ## Build the images, and print their digests as values for the chart
	@runtime-image/build.sh $(BUILD_OPTIONS)

chaos: .venv/ready
	cd e2e && ../$(BIN)/python -m chaos

bench: .venv/ready
	cd e2e && ../$(BIN)/python -m bench

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@
