#!/usr/bin/env bash
# Builds one manylinux wheel for Python's stable ABI into dist/, and uses it in an empty environment of each of two
# Pythons. The arguments are extra CMake flags.
#
# WHEEL_PYTHONS may name the interpreters, all 3.12 or later; the first one builds. Otherwise micromamba installs them.
set -euo pipefail
cd "$(dirname "$0")/.."
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1

# A build folder directly inside the sources gives the compile commands of `make build`, which ccache may have seen.
folder=$PWD/build-wheel
export CCACHE_BASEDIR=$PWD SKBUILD_BUILD_DIR=$folder
export CMAKE_GENERATOR=Ninja CMAKE_CXX_COMPILER_LAUNCHER=ccache
export CXX=${CXX:-c++} # scikit-build-core would call it g++, and ccache goes by the name
export CMAKE_ARGS="-DSTERNWAY_CUDA=OFF $*"

read -ra pythons <<<"${WHEEL_PYTHONS:-}"
if ((${#pythons[@]} == 0)); then
  if ! command -v micromamba >/dev/null; then
    echo "Install micromamba, or name Pythons from 3.12 on, as in WHEEL_PYTHONS='python3.12 python3.14'." >&2
    exit 1
  fi
  for version in 3.12 3.14; do
    prefix=$folder/python-$version
    if [[ ! -x $prefix/bin/python ]]; then
      echo "Installing Python $version into $prefix"
      micromamba create --yes --quiet --no-pyc --prefix "$prefix" --override-channels --channel conda-forge \
        "python=$version"
    fi
    pythons+=("$prefix/bin/python")
  done
fi

tools=$folder/tools
"${pythons[0]}" scripts/fill_venv.py "$tools" build wheel
rm -rf "$folder/plain" "$folder/repaired"
# An isolated build would have nanobind at a new path each time, and so compile the bindings again.
"$tools/bin/python" -m build --wheel --no-isolation --outdir "$folder/plain"
# This gives the wheel the oldest manylinux tag that its symbols allow. Without a patcher, it fails if the wheel needs a
# library that the tag does not promise.
"$tools/bin/auditwheel" repair --patcher none --wheel-dir "$folder/repaired" "$folder"/plain/*-cp312-abi3-*.whl
wheel=$(echo "$folder"/repaired/*.whl)

for python in "${pythons[@]}"; do
  "$python" -m venv --clear --without-pip "$folder/user"
  "$tools/bin/pip" --python "$folder/user" install --no-compile --only-binary :all: "$wheel"
  "$folder/user/bin/python" -I scripts/use_installed_package.py
done

mkdir -p dist
cp "$wheel" dist
echo "dist/${wheel##*/}"
