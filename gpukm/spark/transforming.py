"""Adding a model's outputs to a DataFrame, as one struct. Every other column stays in the JVM."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from gpukm.spark import cross_join
from gpukm.spark.columns import Features
from gpukm.spark.engine.labelling import HANDLE_INVALID, Labeller
from gpukm.spark.shipping import shipped

_SQL_TYPES = {"int32": "int", "float64": "double", "vector": "array<double>"}


def in_python(
    frame: DataFrame,
    features: Features,
    labeller: Labeller,
    kinds: Sequence[type],
    name: str,
    *extras: Column,
) -> DataFrame:
    """By a UDF. `mapInArrow` would send every column to Python, and block filter pushdown."""
    call = shipped(labeller, kinds)
    schema = ", ".join(f"{column} {_SQL_TYPES[kind]}" for column, kind in labeller.outputs.items())

    def through_pandas(*series):  # type: ignore[no-untyped-def]
        arrays = map(pa.array, series, types)
        return pa.RecordBatch.from_struct_array(call(*arrays)).to_pandas()

    def through_arrow(*arrays: pa.Array) -> pa.Array:
        return call(*arrays)

    if hasattr(sql, "arrow_udf"):
        label = sql.arrow_udf(through_arrow, schema)
    else:  # Before Spark 4.1.
        types = labeller.input_types(features.dtype)
        label = sql.pandas_udf(through_pandas, schema)
    if '"udt"' in frame.schema.json():
        # Spark would feed the UDF straight from a columnar scan, and then fail on a vector column.
        # This filter passes every row. `coalesce` would do too, but it can reorder partitions.
        first = sql.try_element_at(features.columns["values"], sql.lit(1))
        frame = frame.where(sql.pmod(sql.hash(first), sql.lit(2)) < 2)
    return frame.withColumn(name, label(*features.columns.values(), *extras))


def in_sql(frame: DataFrame, features: Features, model: Any, strict: bool, name: str) -> DataFrame:
    """By a cross join, with no Python on the executors."""
    cross_join.require_euclidean(model.geometry)
    frame = cross_join.with_nearest(frame, features.as_array(), model.geometry, model.centres, name)
    if not strict:
        return frame
    message = (
        f"A row of the features column is null, has not the model's {model.centres.shape[1]} "
        f"features, or holds NaN or a value that the model cannot take. {HANDLE_INVALID}"
    )
    return frame.withColumn(name, sql.coalesce(name, sql.raise_error(message)))
