"""Requests that cannot fit, many fits in a row, other processes, and nowhere to write."""

import joblib
import numpy as np
import pytest
from scipy import sparse

import gpukm
from tests import samples
from tests.fits import assert_identical, fit, run_python


def test_a_result_that_cannot_fit_is_refused_with_its_size():
    rows, many = np.arange(4000.0)[:, None], np.broadcast_to(0.5, (10**9, 1))
    model = gpukm.SoftKMeans(4000, init=rows, beta=9.0, max_iter=1, device="numpy").fit(rows)
    for use in model.transform, model.predict_proba, lambda X: model.nearest(X, 4000):
        with pytest.raises(MemoryError, match=r"1,000,000,000 rows needs \d\d,000\.0 GB"):
            use(many)


def test_centres_that_cannot_fit_are_refused_with_their_size():
    rows = sparse.eye_array(10**5, 10**7, format="csr")
    with pytest.raises(MemoryError, match=r"100,000 centres of 10,000,000 features need 48,000"):
        fit(rows, 10**5)


def test_many_fits_leave_nothing_behind():
    # In a process of its own, since tracemalloc counts what any thread allocates.
    script = """
        import gc, sys, tracemalloc
        from gpukm.backends import selection
        from tests import fits, samples

        selection._work_left_to_numpy = -1
        X = samples.cloud()

        def held_after(count):
            for seed in range(count):
                fits.fit(X, 2 + seed % 5, "cpu", random_state=seed).predict(X)
            sys._clear_type_cache()  # It keeps up to 4,096 names that C code has looked up.
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        held_after(10)
        tracemalloc.start()
        before = held_after(30)
        print(held_after(200) - before)
    """
    assert int(run_python(script)) < 200 * 16  # The smallest object takes 16 bytes.


def test_fits_under_joblib_are_those_made_here():
    X = samples.cloud()
    found = joblib.Parallel(2)(joblib.delayed(fit)(X, k) for k in (2, 3))
    for k, model in zip((2, 3), found, strict=True):
        assert_identical(model, fit(X, k))


def test_kernels_run_where_no_cache_can_be_written():
    script = """
        import numba.core.caching, numpy as np

        def refuse(self):
            raise PermissionError

        numba.core.caching._CacheLocator.ensure_cache_path = refuse
        from gpukm.backends import compiling, selection
        totals = np.array([[[6, 2]]])
        from gpukm.backends.fixed_point import FixedPoint
        _, means = selection.numba_backend()().averages(FixedPoint(np.ones(2), 0, 1, 2.0), totals)
        print(compiling.can_cache(), means)
    """
    assert run_python(script) == "False [[3.]]"


def test_ctrl_c_inside_llvm_is_neither_lost_nor_fatal():
    script = """
        import signal, numba
        from numba.core.codegen import CPUCodeLibrary as Library
        from gpukm.backends import compiling

        usual, pending = Library._object_compiled_hook.__func__, [signal.SIGINT]

        def interrupted(*arguments):
            while pending:
                signal.raise_signal(pending.pop())
            return usual(*arguments)

        Library._object_compiled_hook = classmethod(interrupted)
        compiling.can_cache()
        double = numba.njit(lambda x: 2 * x)
        try:
            double(1)
        except KeyboardInterrupt:
            print(double(2), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run_python(script) == "4 True"
