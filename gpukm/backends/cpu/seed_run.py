"""A run of greedy k-means++ on a small block, under squared Euclidean or L1, in one call.

It makes the choices of `algorithms/kmeans_plus_plus.py`, from exact gains.
"""

from typing import NamedTuple

import numpy as np

from gpukm.backends.cpu.seeding import race_entrants, uniform
from gpukm.backends.cpu.small import LANES, direct_costs, transposed
from gpukm.backends.cpu.source import Source, inlined, kernel, read_value, row_scale
from gpukm.backends.cpu.vectors import fma, lane_sum, load_like, load_panel, spread, store, where


class Standing(NamedTuple):
    """For each row, padded to whole panels with rows of no weight."""

    weights: np.ndarray
    costs: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray | None, costs: np.ndarray, owners: np.ndarray) -> "Standing":
        n, size = len(costs), len(costs) + -len(costs) % LANES
        found = cls(np.zeros(size), np.zeros(size), np.zeros(size, np.int32))
        found.weights[:n] = 1.0 if weights is None else weights
        found.costs[:n], found.owners[:n] = costs, owners
        return found


@kernel
def choose_seeds(
    source: Source,
    count: int,
    rows: Standing,
    manhattan: bool,
    keys: np.ndarray,
    waits: np.ndarray,
    as_good: float,
    known: int,
    new: np.ndarray,
) -> int:
    """Fill `new` with the seeds after the `known`, until the rows run out. Returns how many."""
    panels, tries = transposed(source, count), waits.shape[1]
    trials, gains = np.empty((tries, source.width)), np.empty(tries)
    drawn, times = np.empty(tries + 1, np.intp), np.empty(tries + 1)
    for made in range(len(keys)):
        entrants = race_entrants(count, rows.costs, rows.weights, keys[made], 0, tries)
        arrived = _rank(entrants, rows, keys[made], drawn, times)
        if not arrived:
            return made
        most = 0.0
        for trial in range(_distinct_draws(rows, drawn, times, arrived, waits[made])):
            for column in range(source.width):
                value = read_value(source, drawn[trial], column)
                trials[trial, column] = value * row_scale(source, drawn[trial])
            gains[trial] = _gain(panels, rows, trials, trial, manhattan)
            most = max(most, gains[trial])
        winner = 0
        while gains[winner] < most * as_good:
            winner += 1
        for column in range(source.width):
            new[made, column] = trials[winner, column]
        _take_nearer(panels, rows, new, made, manhattan, known + made)
    return len(keys)


@inlined
def _rank(
    entrants: np.ndarray, rows: Standing, key: np.uint64, drawn: np.ndarray, times: np.ndarray
) -> int:
    """Put the first to arrive in order, and count them. The last place is a spare."""
    arrived = 0
    for row in entrants:
        time = -np.log1p(-uniform(key, np.uint64(row))) / (rows.costs[row] * rows.weights[row])
        if time < np.inf:
            place, arrived = arrived, min(arrived + 1, len(drawn) - 1)
            while place and time < times[place - 1]:
                drawn[place], times[place] = drawn[place - 1], times[place - 1]
                place -= 1
            drawn[place], times[place] = row, time
    return arrived


@inlined
def _distinct_draws(
    rows: Standing, drawn: np.ndarray, times: np.ndarray, arrived: int, waits: np.ndarray
) -> int:
    distinct = 0
    for wait in waits:
        first = 0
        for place in range(arrived):
            first = place if times[place] < times[first] else first
        times[first] += wait / (rows.weights[drawn[first]] * rows.costs[drawn[first]])
        distinct = max(distinct, first + 1)
    return distinct


@inlined
def _gain(panels: np.ndarray, rows: Standing, trials: np.ndarray, j: int, manhattan: bool) -> float:
    total = spread(0.0, load_panel(panels, 0))
    for row in range(0, len(rows.costs), LANES):
        cost = direct_costs(panels, row * trials.shape[1], trials, j, manhattan)
        fall = load_panel(rows.costs, row) - cost
        total = fma(where(fall > 0.0, fall, 0.0), load_panel(rows.weights, row), total)
    return float(lane_sum(total))


@inlined
def _take_nearer(
    panels: np.ndarray, rows: Standing, seeds: np.ndarray, j: int, manhattan: bool, owner: int
) -> None:
    for row in range(0, len(rows.costs), LANES):
        cost = direct_costs(panels, row * seeds.shape[1], seeds, j, manhattan)
        now = load_panel(rows.costs, row)
        store(rows.owners, row, where(cost < now, owner, load_like(rows.owners, row, now)))
        store(rows.costs, row, where(cost < now, cost, now))
