"""What `transform` runs on each batch: a model's output columns, null for an invalid row."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gpukm.algorithms.survey import acceptable_rows
from gpukm.arrays import to_host
from gpukm.backends import Backend
from gpukm.backends.selection import Job
from gpukm.data import Block, LocalDataset, vectors
from gpukm.spark.engine.devices import Allowance, Seat
from gpukm.spark.engine.spelling import in_spark_terms

HANDLE_INVALID = "To go on without such rows, set handleInvalid to 'skip' or 'keep'."
_BATCHES_A_TASK = 30


@dataclass
class Labeller:
    """`inputs` names the arrays that it is called with, and `outputs` the model's columns."""

    model: Any
    inputs: tuple[str, ...]
    outputs: dict[str, str]
    """The Arrow type of each."""
    strict: bool
    allowance: Allowance
    _backend: Backend | None = field(default=None, init=False)

    def __call__(self, seat: Seat, *arrays: pa.Array) -> pa.StructArray:
        try:
            with np.errstate(all="ignore"):
                kept, found = self._annotate(seat, dict(zip(self.inputs, arrays, strict=True)))
        except ValueError as error:
            # A row's number in its batch would only mislead.
            message = re.sub(r"^X at row \d+", "X, in one row", str(error))
            raise ValueError(f"{in_spark_terms(message)} {HANDLE_INVALID}") from None
        columns = []
        for name, kind in self.outputs.items():
            values = np.zeros(len(kept), kind)
            values[kept] = found.get(name, 0)
            columns.append(pa.array(values, mask=None if kept.all() else ~kept))
        return pa.StructArray.from_arrays(columns, list(self.outputs))

    def input_types(self, dtype: str) -> list[pa.DataType]:
        """The Arrow types of the inputs, where the features are of `dtype`."""
        lists = {"values": pa.list_(pa.type_for_alias(dtype)), "indices": pa.list_(pa.int32())}
        return [lists.get(name, pa.int32()) for name in self.inputs]

    def _annotate(
        self, seat: Seat, columns: vectors.Columns
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        (k, width), widths = self.model.centres.shape, vectors.widths(columns)
        kept = widths == width
        if self.strict and not kept.all():
            raise ValueError(vectors.misfit("A row", widths[kept.argmin()], width, "the model"))
        if not kept.any():
            return kept, {}
        values = vectors.matrix(columns, kept, width)
        if self._backend is None:
            linear = not self.model.geometry.manhattan
            job = Job.on(values, k, _BATCHES_A_TASK, linear)
            self._backend = self.allowance.station(seat, job).backend
        with self._backend.activate():
            block = Block(self._backend, self._backend.put(values))
            if not self.strict and not (good := acceptable_rows(block, self.model.geometry)).all():
                kept[kept] = to_host(good)
                if not kept.any():
                    return kept, {}
                block = Block(self._backend, block.values[self._backend.xp.flatnonzero(good)])
            self.model.annotate(LocalDataset([block]), tuple(self.outputs))
            return kept, {name: to_host(block.columns[name]).ravel() for name in self.outputs}
