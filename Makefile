# Each target first installs what it lacks: Debian packages with apt, Python packages into $(VENV).
#
#   make run [DATA=DIR]  train the digit recogniser on DIR, or on synthetic speech; ARGS go to it
#   make transducer [DATA=DIR]  the same for the PyTorch transducer, with step times beside torchaudio's
#   make test            build everything, then run the Python, framework and C++ tests
#   make quick           only the library's C++ tests, with no CUDA, Python or examples
#   make sanitize        the C++ tests and a short fuzzing run, built by Clang with AddressSanitizer and UBSan
#   make races           the threaded tests under ThreadSanitizer
#   make neon            the kernels' tests on an emulated AArch64
#   make fuzz            fuzz the operators for ten minutes; ARGS go to libFuzzer
#   make fuzz-models     the same for the readers of language models
#   make plugin-check PLUGIN=FILE  run the common table on a plug-in and print its support matrix; ARGS go to it
#   make api             add new public names to the record in tests/api
#   make stub            rewrite the operators' part of the Python type stub from their definitions
#   make opencl          build the OpenCL plug-in, and print its path last
#   make lint            clang-format, ruff, mypy and clang-tidy
#   make format          rewrite the sources as the formatters want them
#   make bench           the CPU scoreboard, into build/scoreboard.json; ARGS name parts and a --filter
#   make bench-page      rewrite the CPU tables and charts of docs/performance.md from that file
#   make wheel           one manylinux wheel for Python 3.12 and later, into dist/, tried on two Pythons
#   make package-check   install a wheel, an sdist, the git repository and the CMake package, and use each
#   make gpu-check       tests and benchmarks on a GPU; installs nothing
#   make clean           remove the build folders

VENV ?= .venv
PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=

BUILD_PACKAGES := g++ cmake ninja-build ccache
EXAMPLE_PACKAGES := pkg-config libcli11-dev libespeak-ng-dev libfftw3-dev libopenblas-dev libsndfile1-dev \
  libsoxr-dev
CXX_TEST_PACKAGES := libgtest-dev libgmock-dev librapidcheck-dev libboost-context-dev qemu-user
OPENCL_PACKAGES := ocl-icd-opencl-dev pocl-opencl-icd
PYTHON_PACKAGES := python3-dev python3-venv
PYTHON_TEST_PACKAGES := binutils clang espeak-ng fonts-wqy-microhei pocketsphinx-testdata
CLANG_PACKAGES := clang libclang-rt-dev llvm

BIN := $(abspath $(VENV))/bin
APT := scripts/apt-install.sh
PIP := $(PYTHON) scripts/fill_venv.py $(VENV)
CONFIGURE := cmake -S . -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache --log-level=WARNING
CONFIGURE_EXTRA := cmake -S . -G Ninja --log-level=WARNING -DSTERNWAY_CUDA=OFF -DSTERNWAY_TESTS=ON \
  -DSTERNWAY_PRECOMPILE=ON -DSTERNWAY_WERROR=ON
WITH_CLANG := -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DSTERNWAY_REQUIRE_ALL_TESTS=ON
CTEST := ctest -j $(JOBS) --output-on-failure --no-tests=error --test-dir
WITH_PACKAGE := PYTHONPATH=$(CURDIR)/build/python
CXX_FILES = $(shell find bench compat examples include plugins python src tests -regex '.*\.\(h\|c\|cl\|cpp\|cu\|cuh\)')

# Makes paths relative, so that other checkouts and pip's build folders find these objects in the cache.
export CCACHE_BASEDIR := $(CURDIR)

# Where no GPU can run them, the tests compile the CUDA kernels for one architecture: each takes minutes.
ifeq ($(shell command -v nvidia-smi),)
export CUDAARCHS ?= 90-real
endif

.PHONY: help run test quick sanitize races neon fuzz api stub lint format bench package-check gpu-check clean
.PHONY: fuzz-models test-python test-cxx transducer wheel
.PHONY: opencl plugin-check bench-page configure build build-run configure-address python-build-tools python-test-tools
MAKEFLAGS += --no-print-directory

help:
	@sed -n '/^$$/q; s/^# \?//p' Makefile

build-run:
	@$(APT) $(BUILD_PACKAGES) $(EXAMPLE_PACKAGES)
	@$(CONFIGURE) -B build-run -DSTERNWAY_CUDA=OFF -DSTERNWAY_EXAMPLES=ON $(CMAKE_FLAGS)
	cmake --build build-run -j $(JOBS) --target digits

run: build-run
	build-run/examples/digits/digits $(if $(DATA),"$(patsubst ~/%,$(HOME)/%,$(DATA))") $(ARGS)

transducer: python-build-tools
	@$(APT) $(BUILD_PACKAGES) espeak-ng
	@$(PIP) transducer
	@$(CONFIGURE) -B build-python -DSTERNWAY_CUDA=OFF -DSTERNWAY_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python $(CMAKE_FLAGS)
	cmake --build build-python -j $(JOBS) --target sternway_python
	PYTHONPATH=$(CURDIR)/build-python/python $(BIN)/python examples/transducer/train.py \
	  $(if $(DATA),"$(patsubst ~/%,$(HOME)/%,$(DATA))") $(ARGS)

python-build-tools:
	@$(APT) $(PYTHON_PACKAGES)
	@$(PIP) build

python-test-tools: python-build-tools
	@$(APT) $(PYTHON_TEST_PACKAGES)
	@$(PIP) test peers speech

configure: python-build-tools
	@$(APT) $(BUILD_PACKAGES) $(EXAMPLE_PACKAGES) $(CXX_TEST_PACKAGES) libbenchmark-dev $(OPENCL_PACKAGES) oclgrind
	@$(CONFIGURE) -B build -DSTERNWAY_CUDA=AUTO -DSTERNWAY_TESTS=ON -DSTERNWAY_REQUIRE_ALL_TESTS=ON \
	  -DSTERNWAY_PYTHON=ON -DSTERNWAY_EXAMPLES=ON -DSTERNWAY_BENCHMARKS=ON -DSTERNWAY_TEST_OPENCL=ON -DSTERNWAY_WERROR=ON \
	  -DPython_EXECUTABLE=$(BIN)/python -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache --no-warn-unused-cli $(CMAKE_FLAGS)

build: configure
	cmake --build build -j $(JOBS)

test: test-python test-cxx

test-python: build python-test-tools
	@$(BIN)/python scripts/kenlm_build_binary.py build/kenlm/build_binary
	$(WITH_PACKAGE) $(BIN)/python -m pytest

test-cxx: build
	$(CTEST) build

opencl:
	@$(APT) $(BUILD_PACKAGES) $(OPENCL_PACKAGES)
	@cmake -S plugins/opencl -B build-opencl -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache --log-level=WARNING \
	  $(CMAKE_FLAGS)
	cmake --build build-opencl -j $(JOBS)
	@echo $(CURDIR)/build-opencl/libsternway_opencl.so

quick:
	@$(APT) $(BUILD_PACKAGES) $(CXX_TEST_PACKAGES)
	@$(CONFIGURE) -B build-quick -DSTERNWAY_CUDA=OFF -DSTERNWAY_TESTS=ON -DSTERNWAY_WERROR=ON $(CMAKE_FLAGS)
	cmake --build build-quick -j $(JOBS)
	$(CTEST) build-quick --label-exclude slow

configure-address:
	@$(APT) $(BUILD_PACKAGES) $(CXX_TEST_PACKAGES) $(CLANG_PACKAGES)
	@$(CONFIGURE_EXTRA) -B build-address $(WITH_CLANG) -DSTERNWAY_SANITIZE=address $(CMAKE_FLAGS)

# Without the cache, every block has its exact size and is really freed. The vector loops trap on undefined behaviour.
sanitize fuzz fuzz-models: export STERNWAY_CACHE_MB := 0
sanitize fuzz fuzz-models: export ASAN_OPTIONS := allocator_may_return_null=1:handle_sigill=1:malloc_context_size=5
sanitize fuzz fuzz-models: export UBSAN_OPTIONS := print_stacktrace=1

sanitize: configure-address
	cmake --build build-address -j $(JOBS)
	$(CTEST) build-address --label-exclude slow

fuzz: configure-address
	cmake --build build-address -j $(JOBS) --target sternway_fuzz
	mkdir -p build-address/corpus
	cd build-address && tests/fuzz/sternway_fuzz -max_total_time=600 -max_len=512 -print_funcs=0 -timeout=60 $(ARGS) corpus

fuzz-models: configure-address
	cmake --build build-address -j $(JOBS) --target sternway_fuzz_models
	mkdir -p build-address/model-corpus
	cd build-address && tests/fuzz/sternway_fuzz_models -max_total_time=600 -print_funcs=0 -timeout=60 $(ARGS) \
	  model-corpus ../tests/fuzz/models

races:
	@$(APT) $(BUILD_PACKAGES) $(CXX_TEST_PACKAGES) $(CLANG_PACKAGES)
	@$(CONFIGURE_EXTRA) -B build-thread $(WITH_CLANG) -DSTERNWAY_SANITIZE=thread $(CMAKE_FLAGS)
	cmake --build build-thread -j $(JOBS) --target sternway_unit
	$(CTEST) build-thread --tests-regex '^races'

neon:
	@$(APT) $(BUILD_PACKAGES) g++-aarch64-linux-gnu qemu-user
	@$(CONFIGURE_EXTRA) -B build-neon --toolchain cmake/aarch64.cmake $(CMAKE_FLAGS)
	cmake --build build-neon -j $(JOBS) --target sternway_table sternway_math_neon
	$(CTEST) build-neon --tests-regex neon

plugin-check:
	@test -n "$(PLUGIN)" || { echo "usage: make plugin-check PLUGIN=path/to/plugin.so" >&2; exit 2; }
	@$(APT) $(BUILD_PACKAGES)
	@$(CONFIGURE) -B build-quick -DSTERNWAY_CUDA=OFF -DSTERNWAY_TESTS=ON $(CMAKE_FLAGS)
	cmake --build build-quick -j $(JOBS) --target sternway_table
	build-quick/tests/table/sternway_table --plugin "$(patsubst ~/%,$(HOME)/%,$(PLUGIN))" $(ARGS)

api: configure python-test-tools
	cmake --build build -j $(JOBS) --target sternway_python
	$(WITH_PACKAGE) $(BIN)/python tests/api/record.py

stub: configure python-test-tools
	@$(PIP) lint
	cmake --build build -j $(JOBS) --target sternway_python
	$(WITH_PACKAGE) $(BIN)/python scripts/operator_stub.py

# mypy reads the frameworks' own annotations, and clang-tidy the build's compile commands.
lint: configure python-test-tools
	@$(APT) clang-format clang-tidy
	@$(PIP) lint
	@echo clang-format; clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/python scripts/tidy.py build --jobs $(JOBS)

format:
	@$(APT) clang-format $(PYTHON_PACKAGES)
	@$(PIP) lint
	@echo clang-format; clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

bench: configure python-test-tools
	@$(APT) libdnnl-dev
	cmake --build build -j $(JOBS) --target call_overhead sternway_python
	$(WITH_PACKAGE) $(BIN)/python bench/scoreboard.py $(ARGS)

bench-page: python-test-tools
	$(BIN)/python bench/page.py $(ARGS)

wheel:
	@$(APT) $(BUILD_PACKAGES)
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/wheel.sh $(CMAKE_FLAGS)

package-check:
	@$(APT) $(BUILD_PACKAGES) $(PYTHON_PACKAGES) git
	PYTHON=$(PYTHON) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/package-check.sh $(CMAKE_FLAGS)

gpu-check:
	scripts/gpu-check.sh

clean:
	rm -rf build build-address build-gpu build-neon build-opencl build-python build-quick build-run build-thread \
	  build-wheel
