"""The options of `gpukm fit` that come from the chosen estimator's parameters."""

import json
import re
from contextlib import suppress
from dataclasses import fields
from typing import Any

import click

import gpukm

ESTIMATORS = {
    "kmeans": "GeneralizedKMeans",
    "bisecting": "BisectingKMeans",
    "xmeans": "XMeans",
    "isodata": "ISODATA",
    "soft": "SoftKMeans",
    "streaming": "StreamingKMeans",
    "minibatch": "MiniBatchKMeans",
    "balanced": "BalancedKMeans",
    "constrained": "ConstrainedKMeans",
    "coreset": "CoresetKMeans",
    "robust": "RobustKMeans",
    "multiview": "MultiViewKMeans",
    "kmedoids": "KMedoids",
    "kernel": "KernelKMeans",
    "spectral": "SpectralClustering",
    "timeseries": "TimeSeriesKMeans",
    "bottleneck": "InformationBottleneck",
}
_RENAMED = {"n_clusters": "-k", "random_state": "--seed"}
_USUAL = {
    "n_clusters": "The number of clusters.",
    "divergence": "squared_euclidean, kl, generalized_i, itakura_saito, logistic, l1 or cosine.",
    "random_state": "The same seed gives the same clusters.",
}
_OF_FIT = {
    "ConstrainedKMeans": {
        "must_link": "Pairs of rows, counted from 0, that share a cluster: [[0,1],[4,7]].",
        "cannot_link": "Pairs of rows that do not.",
    }
}
_offered: set[str] = set()


def option_for(parameter: str) -> str:
    return _RENAMED.get(parameter, "--" + parameter.replace("_", "-"))


def fit_arguments(estimator: str) -> dict[str, str]:
    """The options that go to its `fit`, and not to its constructor."""
    return _OF_FIT.get(ESTIMATORS[estimator], {})


def in_command_terms(message: str) -> str:
    """A message of the engine's, for someone who uses it through the command."""
    message = re.sub(r" \(n_samples=\d+\)", "", re.sub(r"(^|(?<=\. ))X(?= )", "The data", message))
    message = re.sub(r"(?<![\w'/.-])X(?![\w'/-]|\.\w)", "the data", message)
    message = message.replace("Pass overwrite=True", "Pass --overwrite")
    message = re.sub(r"\bsample_weight\b", "weight", message)
    # A name with no underscore may be an ordinary word, unless a value or a rule follows it.
    names = r"(?<![\w'/.-])([a-z]+(?:_[a-z]+)+\b|[a-z]+(?==| must be| has no effect))(=?)"
    return re.sub(
        names, lambda m: option_for(m[1]) + " " * len(m[2]) if m[1] in _offered else m[0], message
    )


class _Value(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A number, true, false, null or a list, as in JSON; or else a word."""

    name = "value"

    def convert(self, value: Any, *_: Any) -> Any:
        for parse in json.loads, float:
            with suppress(ValueError, TypeError):
                return parse(value)
        return {"True": True, "False": False, "None": None}.get(value, value)


class FitCommand(click.Command):
    """Plain `--help` shows only the usual parameters, since finding the rest loads the engine."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [word for argument in args for word in argument.split("=", 1)]
        named = words[words.index("--estimator") + 1 :][:1] if "--estimator" in words else []
        chosen = named[0].lower() if named else "kmeans"
        if chosen not in ESTIMATORS or ("--help" in words and not named):
            ctx.meta["parameters"] = _USUAL
        else:
            ctx.meta["parameters"] = _parameters_of(chosen) | fit_arguments(chosen)
        _offered.update(ctx.meta["parameters"])
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        derived = [
            click.Option([option_for(name), name], type=_Value(), help=text)
            for name, text in ctx.meta.get("parameters", _USUAL).items()
        ]
        own = super().get_params(ctx)
        return [*own[:2], *derived, *own[2:]]


def _parameters_of(estimator: str) -> dict[str, str]:
    specs = fields(getattr(gpukm, ESTIMATORS[estimator]))
    return {
        spec.name: spec.metadata["help"]
        + ("" if spec.default is None else f" [default: {spec.default}]")
        for spec in specs
        if spec.name != "verbose"
    }
