"""StreamingKMeans and MiniBatchKMeans: their parameters, and taking in one more batch."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gpukm.algorithms.assignment import Centres, cluster_totals, write_labels
from gpukm.algorithms.history import Course, largest_movement
from gpukm.algorithms.kmeans import Clustering, conclude, kmeans
from gpukm.algorithms.minibatch import BatchRules, minibatch
from gpukm.algorithms.online import Running
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.seeding import Seeding
from gpukm.arrays import to_host
from gpukm.backends.counter_rng import derive
from gpukm.data import Dataset
from gpukm.divergences.geometry import Geometry
from gpukm.models.kmeans import Fitted, KMeansModel, refuse_l1
from gpukm.models.kmeans_parameters import (
    Counted,
    Iterated,
    Measured,
    Placed,
    Refined,
    Seeded,
)
from gpukm.models.parameters import (
    POSITIVE,
    draw_seed,
    group,
    one_of,
    or_else,
    parameter,
    refuse_unused,
    share,
    whole_number,
)
from gpukm.models.starting import progress_of, rules_of, start_of

_FIRST_LOOK = 8
"""Idle centres are looked for after this many batches, and whenever their number has doubled."""


class Intake(NamedTuple):
    """A batch, and the running means that have just taken it in."""

    problem: Problem
    first: Seeding
    state: Running
    seed: int
    steps: int
    seconds: float

    @property
    def fields(self) -> dict[str, Any]:
        """Those that an `OnlineModel` takes from it."""
        weights, means = to_host(self.state.weights), to_host(self.state.means)
        return {"weights": weights, "means": means, "steps": self.steps}


@dataclass(eq=False)
class OnlineModel(KMeansModel):
    """`weights` are those of all the rows seen, after any decay."""

    axes: ClassVar[dict[str, str]] = {"means": "kd"}

    means: np.ndarray
    """As in `Running`."""
    steps: int
    """The batches taken in so far."""

    def __post_init__(self) -> None:
        self.waiting: Intake | None = None
        """The last batch, if the summary is not yet its own."""

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace) -> Geometry:
        reason = "a median cannot be updated from a batch"
        return refuse_l1(super().geometry_for(settings), cls.estimator, reason)

    @classmethod
    def _decay(cls, settings: SimpleNamespace, weight: float) -> float:
        """What the past is multiplied by when a batch of this weight comes."""
        return 1.0

    @classmethod
    def updated(cls, earlier: Self | None, dataset: Dataset, settings: SimpleNamespace) -> Self:
        """The model after one more batch, whose column `labels` is written. The first is seeded."""
        return cls.assessed(cls.taken_in(earlier, dataset, settings))

    @classmethod
    def taken_in(cls, earlier: Self | None, dataset: Dataset, settings: SimpleNamespace) -> Intake:
        """The first half of `updated`, which moves the centres."""
        began, xp = time.perf_counter(), dataset.xp
        problem = cls._problem(dataset, settings)
        if earlier is None:
            seed, steps = draw_seed(settings.random_state), 0
            first = cls._first(problem, settings, seed)
            state = Running.at(problem.geometry, first.centres, xp.zeros(len(first.centres)))
        else:
            problem, past = earlier._continued(problem, settings), earlier.summary
            first = Seeding(earlier._centres_on(dataset), past.init, past.init_steps, past.refined)
            state = Running(first.centres, xp.asarray(earlier.means), xp.asarray(earlier.weights))
            seed, steps = past.seed, earlier.steps
        assigned = Centres(problem.geometry, state.centres, dataset.fresh_number())
        totals = dataset.run(cluster_totals, assigned, problem.number_format, None)
        added, averages = dataset.backend.averages(problem.number_format, totals)
        weight = float(added.sum())
        state = state.after(problem, added, averages, decay := cls._decay(settings, weight))
        state = state.revived(problem, assigned, weight / problem.weighted_rows if decay < 1 else 0)
        # Seeds from a small batch are often its outliers. A moved one gets as long again to prove
        # itself.
        if decay == 1 and steps >= _FIRST_LOOK and steps.bit_count() == 1:
            state = state.employed(problem, assigned, derive(seed, "idle", steps))
        dataset.run(write_labels, assigned)
        return Intake(problem, first, state, seed, steps + 1, time.perf_counter() - began)

    @classmethod
    def assessed(cls, intake: Intake) -> Self:
        """The second half, which labels the batch by the new centres and makes its summary."""
        problem, first, state, seed, _, seconds = intake
        began = time.perf_counter() - seconds
        moved = float(largest_movement(problem.dataset.backend, first.centres, state.centres))
        course = Course(np.zeros(1), np.array([moved]))
        found = conclude(problem, first, "one_batch", course, problem.named(state.centres))
        course.costs[0] = found.costs.total
        return cls._of(problem, (found, intake.fields), seed, began)

    def ahead(self, intake: Intake) -> Self:
        """The model that has the new centres, and leaves the batch waiting to be assessed."""
        summary = replace(self.summary, iterations=1, stop_reason="one_batch")
        geometry, centres = intake.problem.geometry, intake.state.centres
        model = type(self)(geometry, centres, summary=summary, **intake.fields)
        model.waiting = intake
        return model

    @classmethod
    def _first(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Seeding:
        start, progress = start_of(problem, settings, seed), progress_of(settings)
        if start.breathes:
            found = kmeans(problem, start, rules_of(settings), progress)
            return found.seeding._replace(centres=found.centres.values)
        seedings = [
            start.first(problem, run, settings.max_iter, progress) for run in range(start.restarts)
        ]
        if len(seedings) == 1:
            return seedings[0]
        return min(seedings, key=lambda each: Rule().cost(problem, problem.named(each.centres)))

    def _continued(self, problem: Problem, settings: SimpleNamespace) -> Problem:
        """A later batch's problem, in this model's terms."""
        floor = min(problem.geometry.floor, self.geometry.floor)
        same = problem.geometry.key[:-1] == self.geometry.key[:-1]  # All but the floor.
        if not same or settings.n_clusters != len(self.centres):
            raise ValueError(
                "n_clusters or the divergence's parameters have changed since the last batch. "
                "Change them back, or start again with fit."
            )
        if floor != problem.geometry.floor:
            problem = problem.with_floor(floor)
        return replace(problem, dtype=self.centres.dtype)

    @classmethod
    def _after_fit(cls, found: Clustering, steps: int) -> Fitted:
        geometry, centres = found.centres.geometry, found.centres.values
        means = Running.at(geometry, centres, None).means
        if geometry.spherical:  # The mean of unit rows is shorter than they are.
            means = means * (means * found.update.means).sum(axis=1)[:, None]
        return found, {"means": to_host(means), "steps": steps}

    def warnings(self, settings: SimpleNamespace) -> Iterator[tuple[bool, str]]:
        if self.summary.stop_reason != "one_batch":  # A later batch may fill an empty cluster.
            yield from super().warnings(settings)


@group
class StreamingParameters(Placed, Iterated, Refined, Measured, Counted):
    decay_factor: float = parameter(
        1.0,
        share(one_allowed=True),
        "What the past's weight is multiplied by in each unit of time: 1 forgets nothing.",
    )
    half_life: float | None = parameter(
        None,
        or_else(POSITIVE, None),
        "In place of decay_factor: the time in which the past halves.",
    )
    time_unit: str = parameter(
        "batches", one_of("batches", "points"), "Whether time counts batches, or the rows' weight."
    )


@dataclass(eq=False)
class StreamingModel(OnlineModel):
    estimator, parameters = "StreamingKMeans", StreamingParameters

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        if settings.half_life is not None and settings.decay_factor != 1:
            raise ValueError("half_life and decay_factor say the same thing. Give only one.")
        if settings.half_life is None and settings.decay_factor == 1:
            refuse_unused(cls.parameters, settings, "decay_factor", "time_unit")

    @classmethod
    def _decay(cls, settings: SimpleNamespace, weight: float) -> float:
        elapsed = weight if settings.time_unit == "points" else 1.0
        if settings.half_life is not None:
            return float(0.5 ** (elapsed / settings.half_life))
        return float(settings.decay_factor**elapsed)

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        return cls._after_fit(super()._cluster(problem, settings, seed)[0], 1)


@group
class MiniBatchParameters(Placed, Seeded, Measured, Counted):
    max_iter: int = parameter(100, whole_number(1), "The most passes that fit makes over the data.")
    batch_size: int = parameter(
        1024,
        whole_number(1),
        "The rows in each batch of fit. partial_fit takes all its rows as one.",
    )
    max_no_improvement: int | None = parameter(
        10,
        or_else(whole_number(1), None),
        "fit stops after this many batches in which the smoothed cost reaches no new low. "
        "partial_fit takes in every batch.",
    )


@dataclass(eq=False)
class MiniBatchModel(OnlineModel):
    estimator, parameters = "MiniBatchKMeans", MiniBatchParameters

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        rules = BatchRules(settings.batch_size, settings.max_iter, settings.max_no_improvement)
        start = start_of(problem, settings, seed)
        return cls._after_fit(*minibatch(problem, start, rules, progress_of(settings)))
