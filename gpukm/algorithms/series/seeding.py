"""Choosing series to be centres. Every kernel does so by DTW, which is quick and never negative."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import add

import numpy as np

from gpukm.algorithms.sampling import Pick, race, sample_rows
from gpukm.algorithms.series.centres import cost_table, spans_of
from gpukm.algorithms.series.problem import SeriesProblem
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.ordering import smallest
from gpukm.backends.rows import Rows
from gpukm.backends.series import Series
from gpukm.data import Block, step
from gpukm.divergences.elastic import Elastic
from gpukm.records import record


@record
class SeriesSeeds:
    """Centres under DTW. Under one `number` the list only grows, so blocks keep their costs."""

    geometry: Elastic
    values: Array
    number: int


@dataclass
class _Covered:
    seeds: int
    costs: Array


def seed_series(
    problem: SeriesProblem, k: int, method: str, key: int, on_seed: Callable[[], object]
) -> Array:
    """k series as centres, by `random` or greedy k-means++. Too few distinct ones are repeated."""
    dataset, xp = problem.dataset, problem.dataset.xp
    pick = dataset.run(sample_rows, problem.geometry, key, k if method == "random" else 1)
    centres, number = _as_centres(problem, pick, problem.longest), dataset.fresh_number()
    on_seed()
    while method != "random" and len(centres) < k:
        seeds = SeriesSeeds(problem.under_dtw, centres, number)
        count = 2 + int(np.log(k))
        pick = dataset.run(draw_far, problem.geometry, seeds, derive(key, len(centres)), count)
        if not len(pick):
            break
        trials = _as_centres(problem, pick, problem.longest)
        number_format = problem.cost_format(trials)
        totals = dataset.run(costs_with_trials, seeds, trials, number_format)
        best = int(to_host(number_format.sums(totals))[:, 0].argmin())
        centres = xp.concatenate([centres, trials[best : best + 1]])
        on_seed()
    return centres[xp.arange(k) % len(centres)]


def refilled(problem: SeriesProblem, centres: Array, weights: Array, key: int | None) -> Array:
    """The centres, with a series for each empty one: the farthest, or with `key` one by chance."""
    dataset, xp, centres = problem.dataset, problem.dataset.xp, centres.copy()
    seeds = SeriesSeeds(problem.under_dtw, centres[weights > 0], dataset.fresh_number())
    for empty in np.flatnonzero(to_host(weights) == 0).tolist():
        draw = None if key is None else derive(key, empty)
        if not len(pick := dataset.run(draw_far, problem.geometry, seeds, draw, 1)):
            break
        series = _as_centres(problem, pick, centres.shape[1] // problem.geometry.channels)
        centres[empty] = series[0]
        seeds = SeriesSeeds(seeds.geometry, xp.concatenate([seeds.values, series]), seeds.number)
    return centres


def _as_centres(problem: SeriesProblem, pick: Pick, steps: int) -> Array:
    return problem.stored(Series.of(pick.values, problem.geometry).stretched(steps))


def _closest(block: Block, seeds: SeriesSeeds) -> Array:
    """Each series' least cost under the seeds."""
    xp = block.backend.xp
    known = block.cache.get(
        "covered", seeds.number, lambda: _Covered(0, xp.full(len(block), np.inf))
    )
    while known.seeds < len(seeds.values):
        newest, costs = seeds.values[known.seeds : known.seeds + 1], xp.empty(len(block))
        for span in spans_of(block, 1):
            costs[span] = _lowered(block, span, seeds.geometry, newest, known.costs)[:, 0]
        known.seeds, known.costs = known.seeds + 1, costs
    return known.costs


def _lowered(block: Block, span: slice, geometry: Elastic, trials: Array, costs: Array) -> Array:
    """What some of `costs` would be if each trial were a seed too."""
    series, now = Series.of(block.values[span], geometry), costs[span, None]
    # Series with like costs are given up at like rows of their tables.
    order = block.backend.xp.lexsort(block.backend.xp.stack([costs[span], series.lengths // 8]))
    table = cost_table(block.backend, geometry, series, Series.of(trials, geometry), now, order)
    return block.backend.xp.minimum(table, now)


@step(Pick.merge)
def draw_far(
    block: Block, geometry: Elastic, seeds: SeriesSeeds, key: int | None, count: int
) -> Pick:
    """Series drawn in proportion to weight times cost, or with no `key` those that cost most."""
    xp, rows, costs = block.backend.xp, block.rows(geometry), _closest(block, seeds)
    if key is not None:
        return race(block, rows, costs, key, count)
    eligible = costs > 0 if rows.weights is None else (costs > 0) & (rows.weights > 0)
    ranks = xp.where(eligible, -costs, np.inf)
    index = smallest(ranks, count)
    return Pick.of(block, rows, count, index, ranks[index])


@step(add)
def costs_with_trials(
    block: Block, seeds: SeriesSeeds, trials: Array, number_format: FixedPoint
) -> Array:
    """For each trial, the fixed-point total of the costs if it were a seed too."""
    xp, costs, count = block.backend.xp, _closest(block, seeds), len(trials)
    totals = number_format.zeros(count, xp)
    for span in spans_of(block, count):
        table = _lowered(block, span, seeds.geometry, trials, costs)
        weights = None if block.weights is None else xp.repeat(block.weights[span], count)
        labels = xp.tile(xp.arange(count, dtype="int32"), len(table))
        rows = Rows(table.reshape(-1, 1), weights)
        totals = block.backend.accumulate(rows, number_format, totals, labels)
    return totals
