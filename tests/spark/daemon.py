"""Spark's daemon, with the libraries that each worker needs imported once, before it forks.

It leaves gpukm alone, so that a task still has to bring all that it needs.
"""

import importlib
import runpy
import sys

from tests import compiling

if __name__ == "__main__":
    # Spark puts its archives first. They hold no bytecode, and 3.5 reads them anew for each task.
    sys.path[:] = [p for p in sys.path if not p.endswith((".jar", "pyspark.zip", "-src.zip"))]
    for path in set(sys.path_importer_cache) - set(sys.path):
        del sys.path_importer_cache[path]
    compiling.collect_garbage_seldom()
    for name in "pyspark.worker", "pyspark.ml.linalg", "pandas", "pyarrow.compute", "psutil":
        importlib.import_module(name)
    compiling.share_numba_kernels()
    compiling.collect_garbage_seldom()
    runpy.run_module("pyspark.daemon", run_name="__main__")
