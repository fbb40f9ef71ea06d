"""Greedy k-means++ (Arthur and Vassilvitskii, SODA 2007), for any divergence.

Each new seed is the best of 2 + ln k trials, drawn in proportion to weight times cost. One
low-precision pass bounds every trial's gain. Exact gains are needed only when those bounds overlap,
so the choice is the same on every device. Runs of single seeds on a single block are left to its
back end altogether, if that can choose them.
"""

import heapq
import math
import random
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from operator import add

import numpy as np

from gpukm.algorithms.batched_seeding import batch_size, next_seeds
from gpukm.algorithms.boundary import MEAN_SHARE, Inland
from gpukm.algorithms.coverage import Seeds, coverage, draw_by_cost
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.sampling import Pick, sample_rows
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.reference.draws import Greed
from gpukm.data import Block, step
from gpukm.data.steps import nothing

_AS_GOOD = 1 - 1e-6
"""Gains within this ratio of the best are ties, which rounding must not be left to settle."""

_LONGEST_RUN = 64
"""The seeds that a device may choose before progress is shown."""


def kmeans_plus_plus(
    problem: Problem,
    k: int,
    key: int,
    as_seeds: Callable[[Array], Array],
    on_seed: Callable[[], object],
    tries: int | None = None,
    first: Array | None = None,
    cap: Callable[[Seeds], float] | None = None,
) -> Array:
    """k seeds, as points. `as_seeds` turns drawn rows into seeds.

    `cap` gives the most that a row counts as costing under the seeds so far.
    """
    dataset, geometry = problem.dataset, problem.geometry
    points = dataset.xp.empty((k, dataset.width))
    # Every place starts as the first seed. Any still so at the end are empty clusters.
    if first is None:
        first = as_seeds(dataset.run(sample_rows, geometry, derive(key, 0), 1).points)
    points[:] = first
    on_seed()
    number, winner, tries = dataset.fresh_number(), None, tries or 2 + int(math.log(k))
    count = 1
    inland = as_seeds if isinstance(as_seeds, Inland) else None
    runs = dataset.delegates and not cap
    while count < k:
        seeds, round_key = Seeds(geometry, points[:count], number, winner), derive(key, count)
        if cap:
            seeds = replace(seeds, cap=cap(seeds))
        size = batch_size(count, k, tries, dataset.width)
        new = None
        if runs and inland and size == 1:
            new = _run_of_seeds(problem, seeds, k, key, tries, inland.means)
            runs = new is not None
        if new is not None:
            winner = None
        elif size > 1:
            new, winner = next_seeds(dataset, seeds, size, tries, round_key, as_seeds), None
        elif len(pick := dataset.run(draw_by_cost, seeds, round_key, tries)):
            trials = as_seeds(pick.points[: _distinct_draws(pick, round_key)])
            winner = _best_trial(problem, seeds, trials)
            new = trials[winner][None]
        else:
            break
        if not len(new):
            break
        points[count : (count := count + len(new))] = new
        for _ in range(len(new)):
            on_seed()
    return points


def _run_of_seeds(
    problem: Problem, seeds: Seeds, k: int, key: int, tries: int, means: Array | None
) -> Array | None:
    """Some of the seeds before the next batch, if the device can choose them by itself."""
    dataset, first = problem.dataset, len(seeds.points)
    counts = range(first, min(first + _LONGEST_RUN, k))
    singles = takewhile(lambda count: batch_size(count, k, tries, dataset.width) == 1, counts)
    keys = tuple(derive(key, count) for count in singles)
    greed = Greed(tries, _AS_GOOD, means, MEAN_SHARE)
    return dataset.run(choose_seeds, seeds, dataset.size, greed, keys)


def _distinct_draws(pick: Pick, key: int) -> int:
    """How many rows of `pick` would have come up in as many draws *with* replacement.

    A row that has arrived goes on arriving at its own rate. So a weight of 3 acts as three rows.
    """
    rates = [weight * cost for weight, cost in pick.notes.tolist()]
    arrivals = [(time, row) for row, time in enumerate(pick.ranks.tolist())]
    generator, distinct = random.Random(key), 0
    for _ in range(pick.count):
        time, row = arrivals[0]
        heapq.heapreplace(arrivals, (time + generator.expovariate(rates[row]), row))
        distinct = max(distinct, row + 1)
    return distinct


def _best_trial(problem: Problem, seeds: Seeds, trials: Array) -> int:
    """The first trial whose exact gain is as good as any."""
    least, most = to_host(problem.dataset.run(screen_trials, seeds, trials)).tolist()
    hopeful = [trial for trial, gain in enumerate(most) if gain >= max(least) * _AS_GOOD**2]
    if len(hopeful) == 1 or max(most) == 0:
        return hopeful[0]
    gains = to_host(problem.dataset.run(exact_gains, seeds, trials, tuple(hopeful)))
    return hopeful[int(np.argmax(gains >= gains.max() * _AS_GOOD))]


@step(nothing)
def choose_seeds(
    block: Block, seeds: Seeds, size: int, greed: Greed, keys: tuple[int, ...]
) -> Array | None:
    """The back end's `choose_seeds`, if the block has all `size` rows."""
    if len(block) < size:
        return None

    def exponentials(key: int) -> list[float]:
        """The waits that `_distinct_draws` draws, at a rate of 1."""
        generator = random.Random(key)
        return [generator.expovariate(1.0) for _ in range(greed.tries)]

    rows, known = block.rows(seeds.geometry), coverage(block, seeds)
    return block.backend.choose_seeds(rows, known, greed, keys, exponentials)


@step(add)
def screen_trials(block: Block, seeds: Seeds, trials: Array) -> Array:
    """Lower and upper bounds on how far each trial would lower the cost."""
    known = coverage(block, seeds)
    gains, known.reached = block.backend.screen(block.rows(seeds.geometry), trials, known.costs)
    return gains


@step(add)
def exact_gains(block: Block, seeds: Seeds, trials: Array, wanted: tuple[int, ...]) -> Array:
    backend, rows, known = block.backend, block.rows(seeds.geometry), coverage(block, seeds)
    if known.reached is None:
        screen_trials.function(block, seeds, trials)
    gains = backend.xp.zeros(len(wanted))
    for place, trial in enumerate(wanted):
        reached = known.rows_reached_by(trial, backend.xp)
        for span in backend.spans(len(reached), 1):
            index = reached[span]
            gain = known.costs[index] - backend.paired(rows, trials[trial][None], None, index)
            if rows.weights is not None:
                gain *= rows.weights[index]
            gains[place] += backend.xp.maximum(gain, 0.0).sum()
    return gains
