import os
import subprocess
import sys

import gpukm


def test_doctor_gives_the_versions_and_says_why_no_gpu_is_used():
    output = subprocess.run(
        [sys.executable, "-m", "gpukm", "doctor"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
        text=True,
    ).stdout
    assert gpukm.__version__ in output
    assert "Numba kernels on 1 thread" in output
    reason = output.partition("No GPU is used")[2]
    assert any(cause in reason for cause in ("driver", "CUDA_VISIBLE_DEVICES", "install"))
