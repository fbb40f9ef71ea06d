"""The fits that compute-sanitizer watches leave nothing out."""

import pytest

from bench.gpu import sanitize
from bench.gpu_check import kernel_names
from gpukm import estimators
from gpukm.backends.cuda import self_check
from gpukm.backends.cuda.card import open_card
from tests import emulator


@pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")
def test_every_estimator_is_fitted_and_every_kernel_launched(capsys):
    unseen = set(kernel_names())
    for capability, what in ((8, 0), "9"), ((8, 0), "estimators"), ((9, 0), "40"):
        if unseen:  # Some kernels may be for newer cards only.
            with emulator.installed(capability=capability) as machine:
                self_check.verdict(open_card(0))
                machine.reset_counters()
                sanitize.main(what)
            unseen -= set(machine.launches)
    assert not unseen
    fitted = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    assert fitted == {name for name in estimators.__all__ if name[0].isupper()}
