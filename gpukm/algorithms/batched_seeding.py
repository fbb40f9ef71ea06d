"""Greedy k-means++ for very many seeds: a batch of them from each pass.

Once there are hundreds, a new seed changes the costs of few rows, so several can be chosen from the
same costs. Each row's gain goes to its nearest trial, and the trials that gain most are taken. One
that a better one would take the row of is passed over.
"""

from collections.abc import Callable
from operator import add

import numpy as np

from gpukm.algorithms.coverage import Seeds, coverage, draw_by_cost
from gpukm.algorithms.sampling import Pick
from gpukm.arrays import Array, to_host
from gpukm.backends.fixed_point import UNIT_WEIGHTS, FixedPoint
from gpukm.backends.rows import Rows
from gpukm.data import Block, Dataset, step

_SINGLY = 256
_SEEDS_FOR_EACH_NEW, _LEFT_FOR_EACH_NEW, _LARGEST_BATCH = 32, 4, 1024
_MOST_TRIAL_VALUES = 2**22


def batch_size(count: int, k: int, tries: int, width: int) -> int:
    """How many seeds may follow `count` at once. The last have the fewest good places left."""
    if count < _SINGLY:
        return 1
    room = min(_LARGEST_BATCH, _MOST_TRIAL_VALUES // (tries * width))
    return max(1, min(count // _SEEDS_FOR_EACH_NEW, (k - count) // _LEFT_FOR_EACH_NEW, room))


def next_seeds(
    dataset: Dataset,
    seeds: Seeds,
    size: int,
    tries: int,
    key: int,
    as_seeds: Callable[[Array], Array],
) -> Array:
    """Up to `size` points; none if every row is on a seed."""
    pick = dataset.run(draw_by_cost, seeds, key, size * tries)
    if not len(pick):
        return pick.points
    trials = as_seeds(pick.points)
    gains = to_host(dataset.run(shared_gains, seeds, trials))
    # Rounded, so that the order of the sums cannot settle a tie.
    ranks = -(gains / (gains.max() or 1.0)).astype("float32")
    best = ranks.argsort(kind="stable")[: max(1, min(size, np.count_nonzero(gains)))]
    taken_by, kept = _taken_by_better(dataset, pick, trials, best), np.ones(len(best), bool)
    for trial in np.flatnonzero(taken_by.any(axis=1)):
        kept[trial] = not (taken_by[trial] & kept).any()
    return trials.take(dataset.xp.asarray(best[kept]), axis=0)


def _taken_by_better(dataset: Dataset, pick: Pick, trials: Array, best: np.ndarray) -> np.ndarray:
    """For each of the `best` trials, a mask of the earlier ones that would take its row."""
    taken = np.tri(len(best), k=-1, dtype=bool)
    if len(best) > 1:
        xp, (own, better) = dataset.xp, (best[places] for places in taken.nonzero())
        present = to_host(pick.notes)[own, 1]
        pairs = xp.asarray(better.astype("int32")), xp.asarray(own)
        costs = to_host(dataset.backend.paired(pick.rows, trials, *pairs))
        taken[taken.nonzero()] = costs < present * (1 - 1e-6)
    return taken


@step(add)
def shared_gains(block: Block, seeds: Seeds, trials: Array) -> Array:
    """How far each trial would lower the cost of the rows that are nearest to it."""
    backend, rows = block.backend, block.rows(seeds.geometry)
    labels = backend.assign(rows, trials)
    closest, costs = coverage(block, seeds).costs, backend.paired(rows, trials, labels)
    if (sums := backend.gains_by_label(rows, closest, costs, labels, len(trials))) is not None:
        return sums
    gains = backend.xp.maximum(closest - costs, 0.0)
    if rows.weights is not None:
        gains *= rows.weights
    # In fixed point, since a GPU would add floats in an order that changes from run to run.
    column, xp = Rows(gains[:, None]), backend.xp
    form = FixedPoint.covering(backend.survey(column), UNIT_WEIGHTS, len(column), 8, xp)
    return form.sums(backend.accumulate(column, form, form.zeros(len(trials), xp), labels))[:, 0]
