"""The parameters of GeneralizedKMeans, in the groups that other estimators take them by."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpukm.arrays import to_host
from gpukm.backends.selection import DEVICE_NAMES
from gpukm.data.tensors import centres_type
from gpukm.divergences import Divergence, get
from gpukm.divergences.base import describe
from gpukm.divergences.geometry import TRANSFORM_DOMAINS
from gpukm.models.parameters import (
    Check,
    Expected,
    byte_count,
    checked,
    group,
    one_of,
    or_else,
    parameter,
    random_source,
    real_number,
    refuse_unused,
    switch,
    whole_number,
)


def _divergence(value: Any) -> tuple[str, str]:
    if not isinstance(value, str | Divergence):
        raise Expected("the name of a divergence, or an instance of gpukm.Divergence")
    return describe(value)


def seeding(*methods: str) -> Check:
    def check(value: Any) -> Any:
        if isinstance(value, str) and value in methods:
            return value
        with suppress(TypeError, ValueError):
            centres = to_host(value)
            centres = np.asarray(centres, centres_type(centres.dtype), order="C")
            if centres.ndim == 2:
                return centres
        raise Expected(", ".join(map(repr, methods)) + ", or a matrix with a centre in each row")

    return check


def _device(value: Any) -> str | list[int]:
    if isinstance(value, str) and DEVICE_NAMES.fullmatch(value):
        return value
    if isinstance(value, list | tuple | range):
        names = [str(card).removeprefix("cuda:") for card in value]
        if names and all(map(str.isdecimal, names)) and len({*map(int, names)}) == len(names):
            return [*map(int, names)]
    raise Expected("'auto', 'cpu', 'numpy', 'cuda', 'cuda:1', or distinct GPUs such as [0, 1]")


@group
class Counted:
    n_clusters: int = parameter(8, whole_number(1), "The number of clusters.", positional=True)


@group
class Smoothed:
    smoothing: float = parameter(
        1e-10,
        real_number(zero_allowed=False),
        "In a logarithm or reciprocal, a zero stands for this times the smallest positive value. "
        "It applies only under kl, generalized_i, itakura_saito, logistic or a logarithmic "
        "divergence of your own, and as the shift of epsilon_shift.",
    )


@group
class Measured(Smoothed):
    divergence: str | Divergence = parameter(
        "squared_euclidean",
        _divergence,
        "squared_euclidean, kl, generalized_i, itakura_saito, logistic, l1 (manhattan), "
        "spherical (cosine), or a registered Divergence.",
    )
    centroid: str = parameter(
        "mean",
        one_of("mean", "dual", "gradient"),
        "mean minimises D(x, c), and dual D(c, x). gradient assigns by D(x, c) but takes dual's "
        "centre, so its cost can rise.",
    )
    input_transform: str | None = parameter(
        None,
        one_of(*TRANSFORM_DOMAINS),
        "log1p, epsilon_shift (adds smoothing) or normalize (rows sum to 1); applied to new rows "
        "too.",
    )


@group
class Restarted:
    n_init: int = parameter(1, whole_number(1), "Runs from different seeds; the best is kept.")


@group
class Seeded(Restarted):
    init: Any = parameter(
        "auto",
        seeding("auto", "k-means++", "k-means||", "random"),
        "k-means++, k-means||, random, auto (one of the first two, by size), or the centres.",
    )
    init_steps: int = parameter(
        2,
        whole_number(1),
        "The oversampling rounds of k-means||. auto uses them if it chooses k-means||, and adds "
        "more while each halves the cost. Any other seeding refuses it.",
    )

    def _check_together(self, settings: SimpleNamespace) -> None:
        if not isinstance(settings.init, str) or settings.init not in ("auto", "k-means||"):
            remedy = "seed with init='k-means||' instead"
            refuse_unused(Seeded, settings, "init", "init_steps", remedy=remedy)


@group
class Refined(Seeded):
    refine: str | bool = parameter(
        "auto",
        or_else(switch, "auto"),
        "True goes on to move centres from where they help least to where the cost is highest. "
        "auto only starts by Hartigan's rule under kl and generalized_i, if most values are zero "
        "and the seeding is auto too. False does neither.",
    )


@group
class Iterated:
    max_iter: int = parameter(300, whole_number(1), "The most iterations in a run.")
    tol: float = parameter(
        1e-4, real_number(zero_allowed=True), "The threshold of the convergence test."
    )
    convergence: str = parameter(
        "relative",
        one_of("relative", "movement", "cost"),
        "What tol limits: the centres' shift relative to the data's spread, their largest "
        "Euclidean movement, or the relative change in cost.",
    )


@group
class Refilled:
    empty_cluster: str = parameter(
        "reseed_farthest",
        one_of("reseed_farthest", "reseed_random", "drop"),
        "Give an empty cluster the farthest row or a random one, or drop it.",
    )


@group
class Placed:
    device: str | Sequence[int] = parameter(
        "auto",
        _device,
        "cpu, numpy (no Numba), cuda, cuda:N, a list of GPUs, or auto: a GPU if one is usable and "
        "worth using.",
    )
    memory_limit: int | str | None = parameter(
        None,
        byte_count,
        "The most memory to take on each device, in bytes or such as '2GB'; by default, what is "
        "free. Rows that do not fit are streamed.",
    )
    verbose: bool = parameter(False, switch, "Show a progress bar.")
    random_state: Any = parameter(None, random_source, "The seed. It gives one result everywhere.")


@group
class KMeansParameters(Placed, Refilled, Iterated, Refined, Measured, Counted):
    algorithm: str = parameter(
        "auto",
        one_of("auto", "lloyd", "accelerated", "elkan"),
        "accelerated (or elkan) skips rows whose label cannot have changed, and auto does so where "
        "it saves time. The result is that of lloyd.",
    )


def to_json(parameters: Any) -> dict[str, Any]:
    """The parameters as JSON values. A random generator is left out: the summary has the seed."""
    values = vars(checked(parameters, *(spec.name for spec in fields(parameters))))
    if "divergence" in values:
        values["divergence"] = spelled_out(parameters.divergence)
    if isinstance(values.get("init"), np.ndarray):
        values["init"] = values["init"].tolist()
    if not isinstance(values["random_state"], int):
        values["random_state"] = None
    return values


def spelled_out(divergence: str | Divergence) -> str | dict[str, Any]:
    """A divergence as a JSON value."""
    name, arguments = _divergence(divergence)
    return (
        divergence
        if isinstance(divergence, str)
        else {"name": name, "parameters": json.loads(arguments)}
    )


def rebuilt(divergence: Any) -> Any:
    """The inverse of `spelled_out`."""
    return (
        get(divergence["name"], **divergence["parameters"])
        if isinstance(divergence, dict)
        else divergence
    )


def from_json(values: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments for a class of parameters, from what `to_json` gave."""
    values = dict(values)
    if "divergence" in values:
        values["divergence"] = rebuilt(values["divergence"])
    if isinstance(values.get("init"), list):
        values["init"] = np.array(values["init"])
    return values
