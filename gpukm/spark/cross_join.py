"""Assignment in Spark SQL alone, for squared Euclidean.

The rows are cross-joined with a single row that holds every centre. So nothing is shuffled or
grouped: duplicate rows all count, and streams work. The arithmetic is the engine's direct formula,
operation for operation, so the labels are the engine's.
"""

import json

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from gpukm.divergences.domain import LARGEST_VALUE
from gpukm.divergences.geometry import TRANSFORM_DOMAINS, Geometry

_CENTRES, _POINT = "_gpukm_centres", "_gpukm_point"
_SMALLEST_SIZE = 2.0**-1022


def require_euclidean(geometry: Geometry) -> None:
    if not geometry.euclidean:
        raise ValueError(
            f"assignmentStrategy='crossJoin' is for squaredEuclidean only, not {geometry.name}. "
            "Use 'auto'."
        )


def with_nearest(
    frame: DataFrame, row: Column, geometry: Geometry, centres: np.ndarray, name: str
) -> DataFrame:
    """`frame` with a struct of `costs` and `labels`, which is null where the array `row` is bad."""
    # As JSON, since a DataFrame made from a list would need Python on the executors.
    text = sql.lit(json.dumps(centres.astype("float64").tolist()))
    table = frame.sparkSession.range(1).select(
        sql.from_json(text, "array<array<double>>").alias(_CENTRES)
    )
    usable = (sql.size(row) == centres.shape[1]) & sql.forall(row, lambda x: _accepts(x, geometry))

    def scored(centre: Column, label: Column) -> Column:
        squares = sql.zip_with(_POINT, centre, lambda x, c: (x - c) * (x - c))
        return sql.struct((0.5 * _sum(squares)).alias("costs"), label.alias("labels"))

    nearest = sql.array_min(sql.transform(_CENTRES, scored))
    return (
        frame.withColumn(_POINT, sql.when(usable, _transformed(row, geometry)))
        .crossJoin(sql.broadcast(table))
        .withColumn(name, sql.when(sql.col(_POINT).isNotNull(), nearest))
        .drop(_CENTRES, _POINT)
    )


def _sum(terms: Column) -> Column:
    return sql.aggregate(terms, sql.lit(0.0), lambda total, term: total + term)


def _accepts(value: Column, geometry: Geometry) -> Column:
    """Spark takes NaN to be above every number."""
    domain = TRANSFORM_DOMAINS[geometry.transform]
    low = max(domain.low, -LARGEST_VALUE)
    return (value <= LARGEST_VALUE) & (value >= low if domain.includes_ends else value > low)


def _transformed(row: Column, geometry: Geometry) -> Column:
    if geometry.transform == "log1p":
        return sql.transform(row, lambda x: sql.log1p(x))
    if geometry.transform == "epsilon_shift":
        return sql.transform(row, lambda x: x + geometry.smoothing)
    if geometry.transform is None:
        return row

    def scaled(size: Column) -> Column:
        scale = sql.when(size >= _SMALLEST_SIZE, 1.0 / size).otherwise(0.0)
        return sql.transform(row, lambda x: x * scale)

    return sql.aggregate(row, sql.lit(0.0), lambda total, x: total + x, scaled)
