"""Lloyd's algorithm (Lloyd, 1982), for Bregman divergences (Banerjee et al., JMLR 2005).

The update and the stop test run in the Dataset's own arrays. On a GPU the loop therefore queues
several iterations behind a flag, and only then looks to see where it should have stopped. Plain
iterations on a single block are left to its back end altogether, if that can run them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gpukm.algorithms.assignment import Centres, descend
from gpukm.algorithms.history import History, largest_movement
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.rule import Rule
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.descent import Stop

_LONGEST_DESCENT = 60
"""The progress bar stands still during one."""


@dataclass(frozen=True)
class LloydRules:
    max_iter: int
    tol: float
    convergence: str = "relative"
    empty_cluster: str = "reseed_farthest"
    """A value of the parameter, or `keep`."""
    measure_costs: bool = False
    """Whether to take each iteration's cost from the rows, even where the totals could give it."""


@dataclass
class LloydRun:
    centres: Array
    stop_reason: str
    history: History


@dataclass
class _Iteration:
    centres: Centres
    update: Update
    needs_host: Array
    """Set when the fit may have converged, or a cluster is empty."""


def lloyd(
    problem: Problem,
    centres: Array,
    rules: LloydRules,
    key: int,
    on_iteration: Callable[[], object] = lambda: None,
    rule: Rule | None = None,
) -> LloydRun:
    """Improve `centres` until they settle. `key` names the random stream for reseeding."""
    rule, history = rule or Rule(), History(problem.geometry, problem.dataset.backend)
    stop = _stop(problem, rules, rule)
    settled = _stop_test(problem, stop)
    measures = rules.measure_costs or rules.convergence == "cost" or rule.has_own_cost
    measures |= not problem.geometry.has_cost_identity
    deepest = 1 if measures or not rule.queues else problem.dataset.queue_depth
    plain = type(rule) is Rule and problem.algorithm != "accelerated" and not measures
    descends = plain and problem.dataset.delegates
    done, depth = 0, 1
    while done < rules.max_iter:
        left = rules.max_iter - done
        if descends and (found := _descend(problem, centres, stop, left, history, on_iteration)):
            done, queue = done + found[0], [found[1]]
        else:
            descends, queue = False, _run_ahead(problem, rule, centres, settled, min(depth, left))
        depth = min(2 * depth, deepest)
        for iteration, needs_host in zip(queue, _flags(problem, queue), strict=True):
            done += 1
            before, update = iteration.centres.values, iteration.update
            if measures:
                history.measured.append(rule.cost(problem, iteration.centres))
            centres, kept = update.centres, None
            if needs_host:
                centres, kept = _fill_or_drop(problem, rule, iteration, rules, derive(key, done))
            history.add(before, update, centres)
            if kept is not None:
                before, centres = before[kept], centres[kept]
            on_iteration()
            if needs_host and settled(before, centres):
                unchanged = bool((before == centres).all())
                reason = "labels_unchanged" if unchanged else rules.convergence
                return LloydRun(centres, reason, history)
            if rules.convergence == "cost" and cost_settled(history.measured, rules.tol):
                return LloydRun(centres, "cost", history)
            if needs_host:  # Whatever was queued after this iteration did not run.
                depth = 1
                break
    return LloydRun(centres, "max_iter", history)


def _descend(
    problem: Problem,
    centres: Array,
    stop: Stop,
    most: int,
    history: History,
    on_iteration: Callable[[], object],
) -> tuple[int, _Iteration] | None:
    """The number of iterations that the device ran and that are done with, and the one after."""
    dataset, named = problem.dataset, problem.named(centres)
    terms = problem.number_format, stop, min(most, _LONGEST_DESCENT), history.origin(centres)
    if (found := dataset.run(descend, named, dataset.size, *terms)) is None:
        return None
    history.add_reviews(found.reviews)
    for _ in range(len(found.reviews)):
        on_iteration()
    update = Update(found.totals, found.weights, found.means, found.after)
    last = _Iteration(replace(named, values=found.before), update, found.needs_host)
    return len(found.reviews), last


def _run_ahead(
    problem: Problem,
    rule: Rule,
    centres: Array,
    settled: Callable[[Array, Array], Array],
    count: int,
) -> list[_Iteration]:
    queue: list[_Iteration] = []
    halt, xp = None, problem.dataset.xp
    for _ in range(count):
        named = rule.apply(problem, centres)
        update = rule.update(problem, named, halt)
        flag = settled(centres, update.centres) | (xp.count_nonzero(update.weights) < len(centres))
        halt = flag if halt is None else halt | flag
        queue.append(_Iteration(named, update, halt))
        centres = update.centres
    return queue


def _flags(problem: Problem, queue: list[_Iteration]) -> list[bool]:
    """The one wait for the device in a whole queue."""
    if len(queue) == 1:
        return [bool(queue[0].needs_host)]
    return list(problem.dataset.xp.stack([iteration.needs_host for iteration in queue]).tolist())


def _fill_or_drop(
    problem: Problem, rule: Rule, iteration: _Iteration, rules: LloydRules, key: int
) -> tuple[Array, Array | None]:
    """The centres after an iteration, with its empty clusters refilled, and any mask to keep."""
    update = iteration.update
    if rules.empty_cluster == "keep" or (occupied := to_host(update.weights) > 0).all():
        return update.centres, None
    if rules.empty_cluster == "drop":
        return update.centres, problem.dataset.xp.asarray(occupied)
    at_random = rules.empty_cluster == "reseed_random"
    return rule.refill(problem, iteration.centres, update, key if at_random else None), None


def _stop(problem: Problem, rules: LloydRules, rule: Rule) -> Stop:
    if rules.tol == 0 or rules.convergence == "cost":
        return Stop("change")
    if rules.convergence == "movement":
        return Stop("movement", rules.tol)
    return Stop("shift", rules.tol * rule.spread(problem) / problem.dataset.width)


def _stop_test(problem: Problem, stop: Stop) -> Callable[[Array, Array], Array]:
    """A test of the centres before and after an update. Centres that stand still always pass.

    That is the test for unchanged labels too, since the same labels give the same centres.
    """
    backend, geometry, limit = problem.dataset.backend, problem.geometry, stop.limit
    if stop.measure == "change":
        return lambda before, after: backend.xp.count_nonzero(before != after) == 0
    if stop.measure == "movement":
        return lambda before, after: largest_movement(backend, before, after) < limit

    def costs(before: Array, after: Array) -> tuple[Array]:
        return (geometry.rough_cost(geometry.points(after), geometry.points(before)),)

    return lambda before, after: backend.by_rows(costs, before, after)[0].sum() <= limit


def cost_settled(costs: list[float], tol: float) -> bool:
    return len(costs) > 1 and abs(costs[-2] - costs[-1]) < tol * abs(costs[-2])
