"""The GPUs that a default build serves, with stand-ins for nvcc and nvidia-smi."""

import subprocess
from pathlib import Path

import pytest

RULE = Path(__file__).resolve().parents[2] / "cmake" / "cuda_architectures.cmake"
NEW_NVCC = "echo sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120"
OLD_NVCC = "echo sm_70 sm_75 sm_80 sm_86 sm_89 sm_90"


@pytest.mark.parametrize(
    ("nvcc", "smi", "machine_code"),
    [
        (NEW_NVCC, "echo 7.5", [75]),
        (NEW_NVCC, "echo 8.9; echo 12.0; echo 8.9", [89, 120]),
        (NEW_NVCC, "echo Driver 9.0 failed; exit 9", [75, 80, 90, 100, 120]),
        (NEW_NVCC, None, [75, 80, 90, 100, 120]),
        (OLD_NVCC, "echo 7.0; echo 12.0", [75, 80, 90]),
    ],
)
def test_machine_code_is_for_the_gpus_present_or_else_the_usual_ones(nvcc, smi, machine_code, tmp_path):
    for name, commands in {"nvcc": nvcc, "smi": smi}.items():
        if commands:
            (tmp_path / name).write_text(f"#!/bin/sh\n{commands}\n")
            (tmp_path / name).chmod(0o755)
    script = tmp_path / "choose.cmake"
    script.write_text(
        f'cmake_minimum_required(VERSION 3.22)\ninclude("{RULE}")\n'
        f'sternway_default_cuda_architectures(chosen "{tmp_path}/nvcc" "{tmp_path}/smi")\n'
        'message("${chosen}")'
    )
    chosen = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True).stderr
    assert chosen.strip().split(";") == [*(f"{number}-real" for number in machine_code), "75-virtual"]
