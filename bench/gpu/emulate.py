"""`python -m bench.gpu.emulate MODULE ...` is `python -m MODULE ...` on the emulated card."""

import runpy
import sys

from tests import emulator

if __name__ == "__main__":
    del sys.argv[0]
    with emulator.installed():
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
