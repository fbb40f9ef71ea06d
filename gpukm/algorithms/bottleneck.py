"""The information bottleneck (Tishby, Pereira and Bialek, 1999).

Row x is a distribution p(y|x), and its weight is p(x). Clusters T lower I(T;X) - β I(T;Y). At
infinite β they are hard, and I(X;Y) - I(T;Y) is the mean cost of k-means under KL. Otherwise
p(t|x) ∝ p(t) exp(-β KL), which is soft k-means with the clusters' weights as priors.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.hartigan import best_partition
from gpukm.algorithms.history import Course
from gpukm.algorithms.kmeans import PARTITION, Clustering, Start, conclude, improve
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.seeding import Seeding
from gpukm.algorithms.soft import Shared, Soft, shared_totals
from gpukm.arrays import Array, namespace, row_minima, row_sums
from gpukm.backends.counter_rng import derive
from gpukm.backends.entropy import x_log_x
from gpukm.backends.reference.costs import PAIRWISE_PRECISION
from gpukm.data import Block, step
from gpukm.data.steps import nothing
from gpukm.records import record

_LEAST_PRIOR = 1e-300
"""A cluster that has died keeps a finite price."""


class Information(NamedTuple):
    """Mutual informations, in nats."""

    tx: float
    ty: float
    xy: float


class Bottleneck(NamedTuple):
    clustering: Clustering
    priors: Array
    information: Information


@record
class Likeliest(Centres):
    """A row goes where p(t|x) is greatest. One with no counts has only the priors to go by."""

    priors: Array
    beta: float

    @property
    def shared(self) -> Shared:
        xp = namespace(self.priors)
        prices = -xp.log(xp.maximum(self.priors, _LEAST_PRIOR)) / self.beta
        return Shared(self.geometry, self.values, self.number, self.beta, prices)

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        labels = super().assign(block) if math.isinf(self.beta) else self._least_priced(block)
        labels[self.rows(block).scales == 0] = int(self.priors.argmax())
        return labels

    def _least_priced(self, block: Block) -> Array:
        backend, rows, points = block.backend, self.rows(block), self.points
        labels, prices = backend.xp.empty(len(block), dtype="int32"), self.shared.prices

        def choose(span: slice, costs: Array) -> None:
            costs = costs + prices
            labels[span] = costs.argmin(axis=1)
            near = costs <= row_minima(costs)[:, None] * (1 + 4 * PAIRWISE_PRECISION)
            if len(close := span.start + backend.xp.flatnonzero(near.sum(axis=1) > 1)):
                labels[close] = (backend.all_pairs(rows, points, close).T + prices).argmin(axis=1)

        backend.each_cost_tile(rows, points, choose)
        return labels

    def shares(self, block: Block, dtype: str) -> Array:
        """p(t|x), which at infinite β is 1 at the label."""
        if math.isinf(self.beta):
            return (labels_of(block, self)[:, None] == block.backend.xp.arange(len(self))).astype(
                dtype
            )
        return self.shared.shares(block, dtype)


@dataclass
class _WithPriors(Soft):
    priors: Array = None

    def apply(self, problem: Problem, centres: Array) -> Centres:
        return self.final(problem, centres).shared

    def final(self, problem: Problem, centres: Array) -> Likeliest:
        number = problem.dataset.fresh_number()
        return Likeliest(problem.geometry, centres, number, self.priors, self.beta)

    def update(self, problem: Problem, centres: Centres, halt: Array | None) -> Update:
        update = super().update(problem, centres, halt)
        self.priors = _priors(update)
        return update


def bottleneck(
    problem: Problem, start: Start, rules: LloydRules, beta: float, agree: bool, progress: Progress
) -> Bottleneck:
    """The best hard clusters, softened if β is finite. With `agree`, starts end when some agree."""
    progress, seeded = replace(progress, restarts=1), Seeding(None, "auto", start.rounds)

    def starts() -> Iterator[tuple[int, Centres | None]]:
        nonlocal seeded
        for number in range(start.restarts):
            key = derive(start.seed, number)
            if start.method == PARTITION:
                yield key, None
            else:  # Where Lloyd's algorithm can do the work, it does it for less.
                seeded = start.first(problem, number, rules.max_iter, Progress())
                yield key, problem.named(lloyd(problem, seeded.centres, rules, key).centres)

    with progress.stage("moving rows", start.restarts * rules.max_iter, 0) as advance:
        limits = rules.max_iter, rules.tol, advance, agree
        partition = best_partition(problem, start.k, starts(), *limits)
    update = partition.update()
    first = seeded._replace(centres=update.centres, refined=True)
    if math.isfinite(beta):
        return _softened(problem, first, rules, _priors(update), beta, progress)
    centres = _WithPriors(beta, priors=_priors(update)).final(problem, update.centres)
    reason = "cost" if partition.settled(rules.tol) else "max_iter"
    savings = np.array(partition.savings)
    found = conclude(
        problem, first, reason, Course(savings, np.array(partition.movements)), centres
    )
    information, weight = _of_labels(problem, found), float(found.costs.weights.sum())
    found.course = found.course._replace(costs=np.maximum(information.xy * weight - savings, 0.0))
    return Bottleneck(found, centres.priors, information)


def _softened(
    problem: Problem,
    first: Seeding,
    rules: LloydRules,
    priors: Array,
    beta: float,
    progress: Progress,
) -> Bottleneck:
    # A small shift in KL is the square of a distance.
    rules = replace(rules, tol=rules.tol**2, empty_cluster="keep")
    rule = partial(_WithPriors, beta, priors=priors)
    with progress.stage("softening", rules.max_iter, 0) as advance:
        found = improve(problem, first, rules, 0, advance, rule)
    assert isinstance(found.centres, Likeliest)
    shared = found.centres.shared
    totals, _ = problem.dataset.run(shared_totals, shared, problem.number_format)
    update = problem.update_from(totals, shared.values)
    doubt = problem.dataset.run(entropy_of_shares, shared) / float(update.weights.sum())
    tx, ty = max(_entropy(_priors(update)) - doubt, 0.0), _relevant(update)
    return Bottleneck(
        found, found.centres.priors, Information(tx, ty, _of_labels(problem, found).xy)
    )


def _of_labels(problem: Problem, found: Clustering) -> Information:
    """What the labels keep. What they lose is the cost, were each centre its cluster's mean."""
    update, priors = found.update, _priors(found.update)
    excess = (priors * problem.geometry.rough_cost(update.means, found.centres.points)).sum()
    lost, kept = found.costs.total / float(update.weights.sum()) - float(excess), _relevant(update)
    return Information(_entropy(priors), kept, kept + max(lost, 0.0))


def _relevant(update: Update) -> float:
    """I(T;Y), as H(Y) - H(Y|T)."""
    priors = _priors(update)
    overall = (priors[:, None] * update.means).sum(axis=0)
    return max(_entropy(overall) + float((priors * x_log_x(update.means).sum(axis=1)).sum()), 0.0)


def _priors(update: Update) -> Array:
    return update.weights / update.weights.sum()


def _entropy(probabilities: Array) -> float:
    return 0.0 - float(x_log_x(probabilities).sum())


@step(add)
def entropy_of_shares(block: Block, centres: Shared) -> float:
    """The weighted sum of H(T|x)."""
    terms = block.backend.xp.empty(len(block))

    def fill(span: slice, shares: Array) -> None:
        terms[span] = row_sums(x_log_x(shares))

    centres.each_tile(block, fill)
    return -float((terms if block.weights is None else terms * block.weights).sum())


@step(nothing)
def write_posteriors(block: Block, centres: Likeliest, dtype: str) -> None:
    block.columns["shares"] = centres.shares(block, dtype)
