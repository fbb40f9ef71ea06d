"""Giving empty clusters a row each."""

from dataclasses import replace
from functools import reduce

import numpy as np

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.sampling import Pick, race
from gpukm.arrays import to_host
from gpukm.backends.ordering import smallest
from gpukm.backends.rows import Rows
from gpukm.data import Block, step

_SPARE_ROWS, _SPARE_VALUES = 256, 2**14
"""The most that is fetched beyond the rows needed, because some will be copies of each other."""


def reseed(problem: Problem, centres: Centres, update: Update, key: int | None) -> Update:
    """Move a row into each empty cluster: the farthest from its centre, or with `key` a random one.

    A row takes its copies along, so that a weight acts as repeated rows. A cluster stays empty if
    every row already sits on a centre.
    """
    xp, geometry = problem.dataset.xp, problem.geometry
    empty = np.flatnonzero(to_host(update.weights) == 0)
    spare = min(_SPARE_ROWS, 8 + _SPARE_VALUES // problem.dataset.width)
    pick = problem.dataset.run(pick_outsiders, centres, 2 * len(empty) + spare, key)
    donors = pick.notes[:, 1].astype("int64")
    alone = problem.stored(geometry.unlift(geometry.lift(pick.points)))
    # The mean of equal rows can miss them by a rounding, which is no reason to move one.
    tolerance = 2 * np.finfo(problem.dtype).eps + 2.0**-40 * geometry.averages_gradients
    apart = (abs(alone - centres.values[donors]) > tolerance * abs(alone)).any(axis=1)

    movers, targets, seen = [], [], dict[bytes, int]()
    for i, (point, free) in enumerate(zip(to_host(pick.points + 0.0), to_host(apart), strict=True)):
        if free and (place := seen.setdefault(point.tobytes(), len(seen))) < len(empty):
            movers.append(i)
            targets.append(empty[place])
    if not movers:
        return update
    moved, into = xp.asarray(movers), xp.asarray(targets)
    if geometry.manhattan or not centres.whole_rows:  # The row cannot be taken out of totals.
        reseeded = update.centres.copy()
        reseeded[into] = alone[moved]
        return replace(update, centres=reseeded)
    lifted = Rows(geometry.lift(pick.points[moved]), pick.weights[moved])
    moves = into.astype("int32"), donors[moved].astype("int32")
    totals = problem.dataset.backend.accumulate(
        lifted, problem.number_format, update.totals, *moves
    )
    return problem.update_from(totals, centres.values)


@step(Pick.merge)
def pick_outsiders(block: Block, centres: Centres, count: int, key: int | None) -> Pick:
    """Rows that have weight and are not on their centre, noted with their labels."""
    backend, rows, labels = block.backend, centres.rows(block), labels_of(block, centres)
    xp, costs = backend.xp, backend.paired(rows, centres.points, labels)
    if key is not None:
        return race(block, rows, xp.sign(costs, out=costs), key, count, labels)
    if rows.weights is not None:
        costs *= rows.weights > 0

    def farthest(span: slice) -> Pick:
        ranks = xp.where(costs[span] > 0, -costs[span], xp.inf)
        index = smallest(ranks, count)
        return Pick.of(block, rows, count, index + span.start, ranks[index], labels)

    return reduce(Pick.merge, map(farthest, backend.spans(len(rows), 1)))
