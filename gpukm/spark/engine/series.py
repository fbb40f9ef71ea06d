"""Labelling batches of time series, whose lengths differ."""

import numpy as np

from gpukm.data import vectors
from gpukm.data.series import from_lists
from gpukm.spark.engine.labelling import Labeller


class SeriesLabeller(Labeller):
    """`values` has each series' steps end to end. One that is null or empty becomes all NaN."""

    def _matrix(self, columns: vectors.Columns) -> tuple[np.ndarray, np.ndarray]:
        rows, channels = from_lists(columns["values"])[..., 0], self.model.geometry.channels
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % channels)), constant_values=np.nan)
        return np.ones(len(rows), bool), rows
