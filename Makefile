PYTHON ?= python3

# 12 or 13, by the newest CUDA that the NVIDIA driver runs; empty where there is no driver.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
CUDA ?= $(if $(DRIVER_CUDA),$(if $(filter 11 12,$(DRIVER_CUDA)),12,13))
CUDA_LIBRARIES := $(if $(CUDA),"cupy-cuda$(CUDA)x[ctk]")
comma := ,

.PHONY: demo test lint test-floors test-install clean

demo: .venv-demo/installed
	.venv-demo/bin/jupyter lab $(JUPYTER_FLAGS) notebooks/tour.ipynb

test: lint
	.venv/bin/pytest -m "not install and not gpu and not whole_gpu" $(PYTEST_FLAGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

test-floors: .venv-floors/installed
	.venv-floors/bin/pytest -m "not browser and not install and not gpu and not whole_gpu" $(PYTEST_FLAGS)

test-install: .venv/installed
	.venv/bin/pytest -m install $(PYTEST_FLAGS)

clean:
	rm -rf .venv .venv-demo .venv-floors

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -e ".$(if $(CUDA),[cu$(CUDA)$(comma)sanitizer])" $(CUDA_LIBRARIES) jupyterlab
	touch $@

.venv/installed: pyproject.toml tests/requirements.txt tests/requirements-newest.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -e ".[cu$(or $(CUDA),12),dask,sanitizer]" $(CUDA_LIBRARIES) -r tests/requirements-newest.txt
	touch $@

.venv-floors/installed: pyproject.toml tests/requirements.txt tests/requirements-floors.txt
	$(PYTHON) -m venv .venv-floors
	.venv-floors/bin/pip install -e ".[cu12,dask,sanitizer]" -r tests/requirements-floors.txt
	touch $@
