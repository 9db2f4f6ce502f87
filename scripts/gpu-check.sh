#!/usr/bin/env bash
# Builds the checkout with no network, then tests and benchmarks it on cuda:0.
# Needs nvcc, compute-sanitizer, CMake, and a Python with nanobind, pytest and PyTorch.
# Arguments name the steps to run after the build: table, sanitizer, python, bench. The default is all.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$(command -v "${PYTHON:-python3}")
jobs=$(nproc)
build=build-gpu
table=$build/tests/table/sternway_table
export PYTHONPATH=$PWD/$build/python PYTHONUNBUFFERED=1

# Runs a command on as many shards as there are cores, since most of its time goes to the reference.
sharded() {
  seq 0 $((jobs - 1)) | xargs -P "$jobs" -I SHARD "$@" --device cuda:0 --shard "SHARD/$jobs"
}

step_table() { sharded "$table" --size large; }

step_sanitizer() {
  sharded compute-sanitizer --tool memcheck --error-exitcode 1 "$table" --size small &&
    sharded compute-sanitizer --tool racecheck --error-exitcode 1 "$table" --size small
}

step_python() {
  "$python" -c 'import sternway; sternway.zeros([1], device="cuda:0")' && # or the tests would skip
    "$python" -m pytest -q tests/python/test_cuda.py tests/frameworks/test_torch_cuda.py
}

step_bench() { "$python" bench/gpu.py --seconds 0.2 && "$python" bench/gpu_transducer.py --seconds 0.2; }

cmake -S . -B $build --log-level=WARNING -DSTERNWAY_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}" \
  -DSTERNWAY_TESTS=ON -DSTERNWAY_PYTHON=ON -DPython_EXECUTABLE="$python"
cmake --build $build -j "$jobs" --target sternway_table sternway_python >$build/log 2>&1 || { cat $build/log; exit 1; }
echo "== built after $SECONDS s"

(($#)) || set -- table sanitizer python bench
failed=()
for step; do
  "step_$step" || failed+=("$step")
  echo "== $step ended after $SECONDS s"
done
((${#failed[@]} == 0)) || { echo "failed: ${failed[*]}"; exit 1; }
