# Shortcuts over the CMake presets. Each installs what it needs on Debian or Ubuntu.
#
#   make demo [MULTIPLIER=...]   classify Fashion-MNIST under several multipliers, or under yours
#   make test                    the C++ and Python tests
#   make wheel                   build a wheel in dist/, and run it in a clean environment
#   make test-lowest             the Python tests on a wheel, with the lowest declared versions
#   make lint                    clang-format, clang-tidy, ruff and mypy
#   make format                  rewrite the sources in the project's style

JOBS ?= $(shell nproc)
PYTHON ?= python3
CMAKE_ARGS ?=
TESTS ?= tests
MAKEFLAGS += --no-print-directory

build_packages := g++ cmake ninja-build git ca-certificates libhwy-dev libfmt-dev \
  nlohmann-json3-dev libcli11-dev
python_packages := python3-dev python3-venv
demo_packages := $(build_packages) zlib1g-dev dataset-fashion-mnist
test_packages := $(demo_packages) $(python_packages) libgtest-dev libgmock-dev yosys iverilog \
  ghdl opensta qflow-tech-osu018
lint_packages := clang-format clang-tidy

has_gpu = $(shell nvidia-smi --list-gpus > /dev/null 2>&1 && echo yes)
demo_preset = $(if $(has_gpu),release,no-cuda)

tree := build/dev
venv := $(CURDIR)/.venv/bin
uv_install := $(venv)/uv pip install --quiet --python $(venv)/python --constraint .ci/constraints.txt
# Only conda-forge's Yosys has the slang front end. Without micromamba, Debian's serves.
yosys := $(CURDIR)/build/yosys/bin/yosys
with_yosys = YOSYS=$${YOSYS:-$$(test -x $(yosys) && echo $(yosys))}
sources = $(shell git ls-files --cached --others --exclude-standard '*.[ch]pp' '*.cu' '*.cuh')

.PHONY: demo test wheel test-lowest uv yosys configure compile python-packages lint style tidy format

demo:
	@scripts/install-packages $(demo_packages)
	@cmake --preset $(demo_preset) --log-level=WARNING $(CMAKE_ARGS) > /dev/null
	@cmake --build --preset $(demo_preset) --parallel $(JOBS) --target fashion_mnist
	@build/$(demo_preset)/bin/fashion_mnist $${MULTIPLIER:+"$$MULTIPLIER"}

# The downloads go on while the compiler works.
test: configure
	@$(MAKE) --jobs=2 compile python-packages yosys
	ctest --preset dev --parallel $(JOBS)
	$(with_yosys) PYTHONPATH=$(CURDIR)/$(tree)/python ANYMUL_COMMAND=$(tree)/bin/anymul \
	  $(venv)/python -m pytest $(TESTS)

# $(call install_wheel,FOLDER,EXTRAS,CONSTRAINTS) builds a wheel in FOLDER, and runs it in a new
# environment, build/$@-env. A second build compiles only what has changed.
define install_wheel
	rm -rf $(1)/*.whl build/$@-env
	CMAKE_ARGS='$(CMAKE_ARGS)' CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(venv)/uv build --wheel \
	  --python $(venv)/python --out-dir $(1) --config-setting build-dir=build/wheel \
	  $(3:%=--build-constraint %)
	$(venv)/uv venv --quiet --python $(venv)/python build/$@-env
	$(venv)/uv pip install --quiet --python build/$@-env $(3:%=--constraint %) "$$(ls $(1)/*.whl)$(2)"
	scripts/check-wheel build/$@-env
endef

wheel: uv
	$(call install_wheel,dist)

test-lowest: uv
	@scripts/install-packages $(test_packages)
	@mkdir -p build/lowest
	grep --only-matching '[a-z][a-z0-9-]*>=[0-9.]*' pyproject.toml | sed 's/>=/==/' > build/lowest/pins.txt
	$(call install_wheel,build/lowest,[test],build/lowest/pins.txt)
	ANYMUL_COMMAND=build/$@-env/bin/anymul build/$@-env/bin/python -m pytest $(TESTS)

uv:
	@scripts/install-packages $(build_packages) $(python_packages)
	@test -x $(venv)/uv || { $(PYTHON) -m venv .venv && $(venv)/pip install --quiet uv; }

yosys:
	@test -x $(yosys) || ! command -v micromamba > /dev/null || \
	  micromamba create --quiet --yes --prefix $(CURDIR)/build/yosys --channel conda-forge yosys=0.69

configure: uv
	@scripts/install-packages $(test_packages)
	@$(uv_install) nanobind
	cmake --preset dev -DANYMUL_PYTHON=ON -DPython_EXECUTABLE=$(venv)/python $(CMAKE_ARGS)

compile:
	cmake --build --preset dev --parallel $(JOBS)

python-packages:
	$(uv_install) --requirement pyproject.toml --extra test --extra lint

lint: configure
	@scripts/install-packages $(lint_packages)
	@$(MAKE) python-packages style tidy

style:
	@echo clang-format && clang-format --dry-run --Werror $(sources)
	$(venv)/ruff format --check
	$(venv)/ruff check
	$(venv)/mypy

tidy:
	@echo clang-tidy && printf '%s\n' $(filter %.cpp,$(sources)) | \
	  xargs --max-procs=$(JOBS) --max-args=1 clang-tidy --quiet -p $(tree)

format:
	@clang-format -i $(sources)
	$(venv)/ruff format
