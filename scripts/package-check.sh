#!/usr/bin/env bash
# Installs the last commit in every way that a user can, each into an empty place, and uses it from another
# folder. The arguments are extra CMake flags.
set -euo pipefail

repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

# With every source tree under $work and its build folder directly inside it, the compile commands differ
# only in a prefix that ccache leaves out, so each file is compiled at most once.
export TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build
export CMAKE_GENERATOR=Ninja CMAKE_CXX_COMPILER_LAUNCHER=ccache
export CXX=${CXX:-c++} # scikit-build-core would call it g++, and ccache goes by the name
export CMAKE_ARGS="-DSTERNWAY_CUDA=OFF $*"
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
git clone --quiet "$repository" source

echo "Checking the CMake package"
cmake -S source -B source/build -DSTERNWAY_CUDA=OFF "$@" >/dev/null
cmake --build source/build >/dev/null || cmake --build source/build
cmake --install source/build --prefix prefix >/dev/null
cp -r source/examples/values outside
rm -r source/build
cmake -S outside -B outside/build -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build outside/build
outside/build/values

echo "Checking the wheel"
source/scripts/wheel.sh "$@" >wheel.log 2>&1 || { cat wheel.log; exit 1; }
tail -n 1 wheel.log

check_python_package() {
  echo "Checking pip install $1"
  "${PYTHON:-python3}" -m venv --clear user
  user/bin/pip install --no-compile "$1"
  user/bin/python -I "$repository/scripts/use_installed_package.py"
}

"${PYTHON:-python3}" -m venv .venv
.venv/bin/pip install --no-compile build nanobind
# Each isolated build would have nanobind at a random path of its own, which ccache cannot see through. So each
# source tree gets a copy where `make build` has it, and the bindings are not compiled again.
nanobind=$(realpath --relative-to=. "$(.venv/bin/python -m nanobind --cmake_dir)/..")
cat >nanobind.cmake <<EOF
file(COPY "$work/$nanobind/" DESTINATION "\${CMAKE_SOURCE_DIR}/$nanobind")
set(nanobind_DIR "\${CMAKE_SOURCE_DIR}/$nanobind/cmake")
EOF
CMAKE_ARGS+=" -DCMAKE_PROJECT_sternway_INCLUDE=$work/nanobind.cmake"
.venv/bin/python -m build --sdist --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
check_python_package dist/*.tar.gz
check_python_package "git+file://$repository"
