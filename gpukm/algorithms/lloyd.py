"""Lloyd's algorithm (Lloyd, 1982), for Bregman divergences (Banerjee et al., JMLR 2005).

The update and the stop test run in the Dataset's own arrays. On a GPU the loop therefore queues
several iterations behind a flag, and only then looks to see where it should have stopped.
"""

from collections.abc import Callable
from dataclasses import dataclass

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.history import History, largest_movement
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.rule import Rule
from gpukm.arrays import Array
from gpukm.backends.counter_rng import derive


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
    settled = _stop_test(problem, rules, rule)
    measures = rules.measure_costs or rules.convergence == "cost" or rule.has_own_cost
    measures |= not problem.geometry.has_cost_identity
    deepest = 1 if measures or not rule.queues else problem.dataset.queue_depth
    done, depth = 0, 1
    while done < rules.max_iter:
        queue = _run_ahead(problem, rule, centres, settled, min(depth, rules.max_iter - done))
        depth = min(2 * depth, deepest)
        for iteration, needs_host in zip(queue, _flags(problem, queue), strict=True):
            done += 1
            before, centres = iteration.centres.values, iteration.update.centres
            if measures:
                history.measured.append(rule.cost(problem, iteration.centres))
            if needs_host:
                before, centres = _fill_or_drop(problem, rule, iteration, rules, derive(key, done))
            history.add(iteration.centres.values, iteration.update, before, centres)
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
) -> tuple[Array, Array]:
    """The centres before and after an iteration, once its empty clusters are dealt with."""
    before, update = iteration.centres.values, iteration.update
    occupied = update.weights > 0
    if rules.empty_cluster == "keep" or occupied.all():
        return before, update.centres
    if rules.empty_cluster == "drop":
        return before[occupied], update.centres[occupied]
    at_random = rules.empty_cluster == "reseed_random"
    return before, rule.refill(problem, iteration.centres, update, key if at_random else None)


def _stop_test(problem: Problem, rules: LloydRules, rule: Rule) -> Callable[[Array, Array], Array]:
    """A test of the centres before and after an update. Centres that stand still always pass.

    That is the test for unchanged labels too, since the same labels give the same centres.
    """
    backend, geometry = problem.dataset.backend, problem.geometry
    if rules.tol == 0 or rules.convergence == "cost":
        return lambda before, after: backend.xp.count_nonzero(before != after) == 0
    if rules.convergence == "movement":
        return lambda before, after: largest_movement(backend, before, after) < rules.tol
    limit = rules.tol * rule.spread(problem) / problem.dataset.width

    def costs(before: Array, after: Array) -> tuple[Array]:
        return (geometry.rough_cost(geometry.points(after), geometry.points(before)),)

    return lambda before, after: backend.by_rows(costs, before, after)[0].sum() <= limit


def cost_settled(costs: list[float], tol: float) -> bool:
    return len(costs) > 1 and abs(costs[-2] - costs[-1]) < tol * abs(costs[-2])
