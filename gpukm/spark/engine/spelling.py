"""Python's names as Spark spells them, in Params and in messages."""

import re

_RENAMED = {
    "n_clusters": "k",
    "init": "initMode",
    "empty_cluster": "emptyClusterStrategy",
    "random_state": "seed",
}
_IN_MESSAGES = {
    r"\bX\b": "the features column",
    r"\bsample_weight\b": "weight",
    r"\binit(?==')": "initMode",
    r"\binit\b": "initialCenters",
    r" \(n_samples=\d+\)": "",
}
_SNAKE_CASE = re.compile(r"(?<![\w/.`])[a-z]+(_[a-z]+)+(?![\w/`(])")


def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])[A-Z]", lambda match: f"_{match[0].lower()}", name)


def param_name(name: str) -> str:
    """The Spark Param for a Python parameter."""
    return _RENAMED.get(name, camel_case(name))


def in_spark_terms(message: str) -> str:
    """A message or a help text of the engine, for someone who uses it through Spark."""
    for pattern, words in _IN_MESSAGES.items():
        message = re.sub(pattern, words, message)
    message = _SNAKE_CASE.sub(lambda match: param_name(match[0]), message)
    return re.sub(r"(^|(?<=\. ))the features", "The features", message)
