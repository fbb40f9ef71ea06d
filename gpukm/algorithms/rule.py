"""What the variants of Lloyd's algorithm differ in: how rows are given to centres."""

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.empty_clusters import reseed
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.scoring import cluster_costs
from gpukm.arrays import Array


class Rule:
    """Each row goes to its nearest centre. An instance serves one run, and may learn from it."""

    queues = True
    """Whether iterations can be queued on a device without the host."""
    has_own_cost = False
    """Whether what it lowers is other than the sum of every row's cost."""

    def apply(self, problem: Problem, centres: Array) -> Centres:
        """Stored centres, with all that a block needs to assign its rows to them."""
        return problem.named(centres)

    def final(self, problem: Problem, centres: Array) -> Centres:
        """The same for the last pass, which gives the labels."""
        return self.apply(problem, centres)

    def update(self, problem: Problem, centres: Centres, halt: Array | None) -> Update:
        return problem.update(centres, halt)

    def refill(self, problem: Problem, centres: Centres, update: Update, key: int | None) -> Array:
        """The updated centres, with a new one for each empty cluster."""
        return reseed(problem, centres, update, key).centres

    def cost(self, problem: Problem, centres: Centres) -> float:
        """The cost of the assignment that was last updated from."""
        return cluster_costs(problem.dataset, centres, problem.weights).total

    def spread(self, problem: Problem) -> float:
        """The cost of a typical row, against which the centres' shift is judged."""
        return problem.mean_cost
