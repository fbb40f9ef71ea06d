"""What `gpukm fit` and `gpukm predict` do. Each returns the text to print."""

import json
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gpukm
from gpukm.cli import writing
from gpukm.cli.columns import Choice, Data, listed
from gpukm.cli.options import ESTIMATORS, fit_arguments
from gpukm.cli.reading import read_data
from gpukm.persistence import check_place

_READING = "array", "delimiter", "decimal", "header", "skip", "encoding"
_MOST_SIZES = 20


def fit(
    data: Path,
    estimator: str,
    model: Path | None,
    overwrite: bool,
    labels: Path | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> str:
    outputs = {"model": model, "labels": labels, "plot": plot}
    _check_outputs(outputs, [data], overwrite)
    choice = Choice(*(options.pop(name) for name in ("columns", "ignore", "keep", "weights")))
    reading = {name: options.pop(name) for name in _READING}
    arguments = {name: options.pop(name) for name in fit_arguments(estimator)}
    given = {name: value for name, value in options.items() if value is not None}
    found = getattr(gpukm, ESTIMATORS[estimator])(verbose=sys.stderr.isatty(), **given)
    rows = read_data(data, choice, ragged=_takes_series(found), **reading)
    with _by_line(rows):
        found.fit(rows.rows, sample_weight=rows.weights, **arguments)
    if model:
        found.save(model, overwrite=overwrite)
    if labels:
        writing.write_labels(labels, found.labels_, rows.carried())
    if plot:
        _draw(found, rows, plot)
    summary = found.summary_
    facts = _facts(found, rows, found.labels_) | {
        "cost": found.cost_,
        "iterations": found.n_iter_,
        "converged": summary.converged,
        "method": summary.method,
        "seed": summary.seed,
        "device": summary.device,
        "seconds": summary.elapsed_millis / 1000,
    }
    return _report(facts, rows, outputs, as_json)


def predict(
    model: Path, data: Path, labels: Path, device: str, as_json: bool, **options: Any
) -> str:
    _check_outputs({"labels": labels}, [data, model], False)
    found = gpukm.load(model).set_params(device=device)
    fitted = list(getattr(found, "feature_names_in_", ()))
    asked = (options.pop(name) for name in ("columns", "ignore", "keep"))
    choice = replace(Choice(*asked), fitted=fitted)
    rows = read_data(data, choice, ragged=_takes_series(found), **options)
    if choice.columns or not (fitted and rows.headed):
        _take_in_order(found, rows, fitted)
    with _by_line(rows), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has feature names")
        clusters = found.predict(rows.rows)
    writing.write_labels(labels, clusters, rows.carried())
    return _report(_facts(found, rows, clusters), rows, {"labels": labels}, as_json)


def _takes_series(found: Any) -> bool:
    return isinstance(found, gpukm.TimeSeriesKMeans)


def _take_in_order(found: Any, rows: Data, fitted: list[str]) -> None:
    """Where names cannot be matched, the model forgets its own, and the summary says so."""
    if fitted and rows.used != fitted:
        del found.feature_names_in_
        rows.notes.append(f"The columns are taken, in order, for the model's {listed(fitted)}.")
    elif rows.headed and not fitted:
        rows.notes.append("The model has no names for its columns, so they are taken in order.")


def _check_outputs(outputs: dict[str, Path | None], inputs: list[Path], overwrite: bool) -> None:
    endings = {"model": (), "labels": writing.LABEL_FORMATS, "plot": writing.PICTURE_FORMATS}
    for name, path in outputs.items():
        if path:
            writing.check_output(f"--{name}", path, endings[name], inputs)
    _check_apart({name: path for name, path in outputs.items() if path}, inputs)
    if folder := outputs.get("model"):
        check_place(folder, overwrite)
    elif overwrite:
        raise ValueError("--overwrite is about the folder of --model, which is not given.")
    if outputs.get("plot"):
        import gpukm.plot  # noqa: F401


def _check_apart(outputs: dict[str, Path], inputs: list[Path]) -> None:
    """A model's folder is replaced whole, so it can hold nothing else."""
    if "model" in outputs:
        for path in (*inputs, *(path for name, path in outputs.items() if name != "model")):
            if path.resolve().is_relative_to(outputs["model"].resolve()):
                raise ValueError(
                    f"--model {outputs['model']} must be a folder of its own, but would hold "
                    f"{path}. Choose another."
                )


@contextmanager
def _by_line(rows: Data) -> Iterator[None]:
    """An error about a row of a CSV file gives its line."""
    try:
        yield
    except ValueError as error:
        if rows.line_of and (
            place := re.search(r"at row (\d+)(, column \d+ \((.*?)\))?", str(error))
        ):
            where = f"on line {rows.line_of(int(place[1]))}" + (
                f", column {place[3]}" if place[3] else ""
            )
            error.args = (str(error).replace(place[0], where),)
        raise


def _draw(found: Any, rows: Data, path: Path) -> None:
    from gpukm import plot

    draw = plot.series if _takes_series(found) else plot.clusters
    with writing.atomically(path) as draft:
        draw(found, rows.rows).savefig(draft, dpi=150)


def _facts(found: Any, rows: Data, labels: np.ndarray) -> dict[str, Any]:
    counts = np.bincount(labels + 1, minlength=found.n_clusters_ + 1).tolist()
    return {
        "estimator": type(found).__name__,
        "rows": len(labels),
        "features": found.n_features_in_,
        "columns": rows.used,
        "left_out": rows.left_out,
        "clusters": found.n_clusters_,
        "cluster_sizes": counts[1:],
        "outliers": counts[0],
    }


def _report(facts: dict[str, Any], rows: Data, outputs: dict[str, Any], as_json: bool) -> str:
    written = {name: str(path) for name, path in outputs.items() if path}
    if as_json:
        return json.dumps(facts | {"notes": rows.notes} | written, allow_nan=False)
    sizes = [f"{size:,}" for size in facts["cluster_sizes"]]
    lines = {
        "Rows": f"{facts['rows']:,}, of {facts['features']:,} features",
        "Columns": listed(rows.used or ()),
        "Left out": listed(rows.left_out),
        "Note": " ".join(rows.notes),
        "Clusters": f"{facts['clusters']:,}, by {facts['estimator']}",
        "Sizes": " ".join(sizes[:_MOST_SIZES]) + " ..." * (len(sizes) > _MOST_SIZES),
        "Outliers": f"{facts['outliers']:,}, labelled -1" if facts["outliers"] else "",
    }
    if "cost" in facts:
        ending = "converged" if facts["converged"] else "stopped without converging"
        method = "" if facts["method"] == "exact" else f" ({facts['method']})"
        lines["Cost"] = f"{facts['cost']:.6g}"
        lines["Fit"] = (
            f"{ending} after {facts['iterations']} iterations{method}, in "
            f"{facts['seconds']:.2f} s on {facts['device']}, with --seed {facts['seed']}"
        )
    lines["Wrote"] = ", ".join(written.values())
    return "\n".join(f"{name + ':':10}{text}" for name, text in lines.items() if text)
