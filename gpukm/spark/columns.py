"""A user's feature and weight columns, in the form that crosses to Python fastest."""

from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import (
    ArrayType,
    BooleanType,
    DataType,
    FloatType,
    NumericType,
    UserDefinedType,
)


@dataclass(frozen=True)
class Features:
    """`columns` are those that `gpukm.data.vectors` reads, and `dtype` is that of the centres."""

    columns: dict[str, Column]
    dtype: str
    vector: Column | None = None

    @classmethod
    def of(cls, frame: DataFrame, source: str | list[str]) -> "Features":
        """From one column of vectors or arrays, or from several of numbers."""
        if isinstance(source, list):
            found = [_number(frame, name, "featuresCols") for name in source]
            if not found:
                raise ValueError("featuresCols is empty. Name at least one numeric column.")
            return cls._of_array(
                sql.array(*(c.cast("double") for c, _ in found)), *(k for _, k in found)
            )
        column, kind = find(frame, source, "featuresCol")
        if isinstance(kind, UserDefinedType) and kind.simpleString() == "vector":
            parts = sql.unwrap_udt(column)
            # A null list, as a dense vector has for its indices, is several times slower to send.
            indices = sql.coalesce(parts["indices"], sql.array().cast("array<int>"))
            columns = {"values": parts["values"], "size": parts["size"], "indices": indices}
            return cls(columns, "float64", column)
        if isinstance(kind, ArrayType) and _is_number(kind.elementType):
            return cls._of_array(column, kind.elementType)
        if _is_number(kind):
            return cls.of(frame, [source])
        raise ValueError(
            f"The features column {source!r} holds {kind.simpleString()}. It must hold ML vectors "
            "or arrays of numbers; or list numeric columns in featuresCols."
        )

    @classmethod
    def of_steps(cls, name: str, column: Column, step: ArrayType) -> "Features":
        """From arrays of arrays, which are laid end to end."""
        if not _is_number(step.elementType):
            raise ValueError(
                f"The features column {name!r} has steps of {step.simpleString()}. Each must be a "
                "number, or an array of numbers."
            )
        return cls._of_array(sql.flatten(column), step.elementType)

    @classmethod
    def _of_array(cls, column: Column, *kinds: DataType) -> "Features":
        if all(isinstance(kind, FloatType) for kind in kinds):
            return cls({"values": column.cast("array<float>")}, "float32")
        return cls({"values": column.cast("array<double>")}, "float64")

    def as_array(self) -> Column:
        """Each row as an array of doubles, for Spark SQL."""
        if self.vector is None:
            return self.columns["values"].cast("array<double>")
        return sql.when(self.vector.isNotNull(), vector_to_array(self.vector))


def weights(frame: DataFrame, name: str) -> Column:
    return _number(frame, name, "weightCol")[0].cast("double")


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def find(frame: DataFrame, name: str, param: str) -> tuple[Column, DataType]:
    """A column by its exact name if there is one, and otherwise by a path into a struct."""
    column = sql.col(quoted(name) if name in frame.columns else name)
    try:
        return column, frame.select(column).schema[0].dataType
    except AnalysisException:
        count = "more than one" if frame.columns.count(name) > 1 else "no"
        raise ValueError(
            f"{param} names {name!r}, but the DataFrame has {count} such column. "
            f"It has: {', '.join(frame.columns[:30])}."
        ) from None


def _number(frame: DataFrame, name: str, param: str) -> tuple[Column, DataType]:
    if frame.columns.count(name) == 1:  # Saves asking Spark about each of many columns.
        column, kind = sql.col(quoted(name)), frame.schema[name].dataType
    else:
        column, kind = find(frame, name, param)
    if not _is_number(kind):
        raise ValueError(
            f"{param} names {name!r}, which holds {kind.simpleString()}, not numbers. "
            "Cast or encode it."
        )
    return column, kind


def _is_number(kind: DataType) -> bool:
    return isinstance(kind, NumericType | BooleanType)
