"""InformationBottleneck beside sib-clustering."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from multiprocessing.util import Finalize
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import entr

from bench.cpu.libraries import Call, Library, Outcome, Task
from bench.cpu.race import race
from bench.cpu.suites import Case, Options
from bench.problems import Shape, documents
from bench.results import speed_up

_TARGETS = {"news4": 2.0, "tr41": 2.0, "classic3": None}
_SHAPES = Shape(10_000, 5000, 8), Shape(3000, 10_000, 30)
_WORDS_A_DOCUMENT = 100
_SEEDS_FOR_ONE_RUN = 20
"""Single runs end in different optima, so their mean needs many."""


def _lack(labels: np.ndarray, X: sparse.csr_matrix) -> float:
    """1 ÷ I(T;Y) under a uniform prior, so that less is better, in the objective's own ratios."""
    shares = 1 / np.asarray(X.sum(axis=1, dtype="float64")).ravel()
    joint = (sparse.csr_matrix((shares, (labels, np.arange(len(labels))))) @ X).toarray()
    joint /= joint.sum()
    return 1 / (entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum() - entr(joint).sum())


def _dismiss_workers() -> None:
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(reuse=True).shutdown()


def _fit(path: str, params: dict[str, Any], task: Task, _: str) -> Call:
    module, name = path.split(".")
    kind = getattr(import_module(module), name)
    if module == "sib":  # A child process waits for joblib's idle workers before it exits.
        Finalize(None, _dismiss_workers, exitpriority=100)

    def call(seed: int) -> Outcome:
        model = kind(len(task.centers), random_state=seed, **params).fit(task.X)
        return Outcome(model.cluster_centers_, model.n_iter_, measure=partial(_lack, model.labels_))

    return call


def _problems(options: Options) -> Iterator[tuple[str, sparse.csr_matrix, int, float | None]]:
    for name, target in _TARGETS.items():
        if options.data and (path := options.data / f"{name}.npz").exists():
            with np.load(path) as arrays:
                parts = arrays["data"], arrays["indices"], arrays["indptr"]
                yield name, sparse.csr_matrix(parts, arrays["shape"]), len({*arrays["y"]}), target
    for shape in options.targets(dict.fromkeys(_SHAPES)):
        yield str(shape), documents(shape, _WORDS_A_DOCUMENT, options.seed), shape.k, None


def bottleneck(options: Options) -> Iterator[Case]:
    """Speed-up over sib-clustering, with both at their defaults and with one start each, on the
    text sets of `--data` and on made-up documents. Figures are means over seeds, and the cost is
    1 ÷ I(T;Y)."""
    for name, X, k, target in _problems(options):
        for label, params in ("default", {}), ("one start", {"n_init": 1}):
            libraries = [
                Library(
                    "gpukm",
                    "gpukm",
                    partial(_fit, "gpukm.InformationBottleneck", params | {"device": "cpu"}),
                ),
                Library("sib-clustering", "sib", partial(_fit, "sib.SIB", params)),
            ]
            seeds = _SEEDS_FOR_ONE_RUN if params and name in _TARGETS else options.seeds
            ours, peer = measured = race(Task("default", X, np.empty((k, 0))), libraries, seeds)
            yield Case(case := f"{name}, {label}", measured, [speed_up(case, ours, [peer], target)])
