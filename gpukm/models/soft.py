"""SoftKMeans: its parameters, and each row's shares."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.kmeans import Clustering, contenders, improve, kmeans
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.soft import Soft, automatic_beta, write_shares
from gpukm.backends.counter_rng import derive
from gpukm.data import Dataset
from gpukm.divergences.geometry import Geometry
from gpukm.models.kmeans import Fitted, KMeansModel, refuse_l1
from gpukm.models.kmeans_parameters import (
    Counted,
    Iterated,
    Measured,
    Placed,
    Refilled,
    Refined,
)
from gpukm.models.parameters import (
    POSITIVE,
    group,
    or_else,
    parameter,
)
from gpukm.models.starting import progress_of, rules_of, start_of


@group
class SoftParameters(Placed, Refilled, Iterated, Refined, Measured, Counted):
    beta: float | str = parameter(
        "auto",
        or_else(POSITIVE, "auto"),
        "A row's shares go as exp(-beta × divergence). auto is 5 over the median gap between a "
        "row's two nearest centres in a hard fit, which is then the start.",
    )


@dataclass(eq=False)
class SoftModel(KMeansModel):
    estimator, parameters, effort = "SoftKMeans", SoftParameters, 4

    beta: float

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace) -> Geometry:
        return refuse_l1(super().geometry_for(settings), cls.estimator, "its centres are means")

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        start, rules, progress = (
            start_of(problem, settings, seed),
            rules_of(settings),
            progress_of(settings),
        )
        if (beta := settings.beta) != "auto":
            return kmeans(problem, start, rules, progress, partial(Soft, beta)), {"beta": beta}

        def soften(hard: Clustering) -> Fitted:
            beta = automatic_beta(problem, hard.centres, derive(seed, "beta"))
            first, rule = hard.seeding._replace(centres=hard.centres.values), partial(Soft, beta)
            with Progress(settings.verbose).stage("softening", rules.max_iter, 0) as advance:
                found = improve(problem, first, rules, derive(seed, "soft"), advance, rule)
            return found, {"beta": beta}

        softened = map(soften, contenders(problem, start, rules, progress))
        return min(softened, key=lambda fitted: fitted[0].costs.total)

    def _write(self, dataset: Dataset, centres: Centres, column: str) -> None:
        if column == "shares":
            dataset.run(write_shares, centres, self.beta, dataset.dtype.name)
        else:
            super()._write(dataset, centres, column)

    def _why_so_few(self) -> str:
        return "Centres merge when beta is low or X has few distinct rows. Raise beta"
