PYTHON ?= python3
BIN := .venv/bin
# The packages with code for Windows and macOS, which mypy skips on Linux.
BY_SYSTEM := --cache-dir /dev/null --follow-imports silent $(addprefix accel_magic/,devices watcher shell detached.py)
# Hundreds of kernels start, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo setup test test-end-to-end test-guest test-old test-windows quick lint bench docs screenshots

demo: .venv/demo-ready
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) notebooks/tour.ipynb

setup: .venv/dev-ready .venv/colab-pins/ready .venv/mlx/ready

test: setup
	$(BIN)/pytest -n 4 --dist worksteal -m "not end_to_end"

# By file, so that each server and environment is built once.
test-end-to-end: setup
	$(BIN)/pytest -n 3 --dist loadfile -m end_to_end

test-guest: .venv/dev-ready
	$(BIN)/python -m scripts.guest

test-windows: .cache/windows/ready
	$(BIN)/python -m scripts.windows

test-old: .venv/old/ready
	.venv/old/bin/python -m pytest -k "not (colab or transformers or lightning or tables)" \
		$(patsubst %,tests/kernel/test_%.py,frameworks releases split verdicts who workloads)

quick: .venv/dev-ready
	$(BIN)/pytest -n 4 --dist worksteal -m "not slow"

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 $(BY_SYSTEM)
	$(BIN)/mypy --platform darwin $(BY_SYSTEM)

bench: .venv/dev-ready .venv/peers/ready
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.long_run
	$(BIN)/python -m benchmarks.explaining
	$(BIN)/python -m benchmarks.peak
	$(BIN)/python -m benchmarks.fit
	$(BIN)/python -m benchmarks.cluster

docs: .venv/dev-ready
	$(BIN)/python -m scripts.reference

screenshots: .venv/dev-ready
	$(BIN)/python -m scripts.screenshots

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[demo]"
	touch $@

.venv/dev-ready: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	@# pip would compile on one core, and large folders too, of which we import little or nothing.
	-$(BIN)/python -m compileall -qq -j 0 -x '/(tests?|transformers/models|torch/_inductor)/' .venv/lib
	touch $@ .venv/demo-ready

.venv/colab-pins/ready: tests/colab-pins.txt | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-warn-conflicts --target $(@D) --requirement $<
	touch $@

.cache/windows/ready: tests/windows/requirements.txt scripts/windows.py | $(BIN)/python
	$(BIN)/python -m scripts.windows --fetch
	touch $@

# Apart from the rest, since transformers imports MLX wherever it is installed.
.venv/mlx/ready: | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-warn-conflicts --target $(@D) "mlx[cpu]"
	touch $@

.venv/old/ready: tests/old-pins.txt
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge \
		python=3.10 pip "pytorch=2.0=cpu*" "numpy<2" "setuptools<80"
	$(@D)/bin/python -m pip install --quiet --requirement $< --editable .
	touch $@

.venv/peers/ready: benchmarks/peers.txt | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-warn-conflicts --target $(@D) --requirement $<
	touch $@
