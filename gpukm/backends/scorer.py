"""Float64 scores by matrix product, with bounds on their errors. The reference filters by them."""

from gpukm.arrays import Array, namespace, squared_lengths
from gpukm.backends.rows import Rows
from gpukm.divergences.linear_form import float64_noise


class Scorer:
    """Scores of a block's rows against fixed centres, a tile at a time.

    A tile of scores has a row for each centre, so that reductions over centres run along memory.
    """

    def __init__(self, rows: Rows, centres: Array, tile: int) -> None:
        self.rows, self.xp = rows, namespace(centres)
        self.frame = rows.frame(centres)
        slopes, intercepts, noise = self.frame.form(centres)
        self.slopes, self.intercepts = slopes, intercepts[:, None]
        self.noise = float64_noise(rows.width)
        self.spread = self.noise * self.xp.sqrt(squared_lengths(slopes))
        self.slack = self.noise * abs(intercepts) + noise
        self._keeps_features = rows.values.size <= tile

    def __call__(self, index: slice | Array) -> tuple[Array, Array]:
        """The scores of some rows, and the rows' lengths in the frame."""
        if self._keeps_features:
            features, lengths = self.rows.cache.get("features", self.frame, self._features)
            features, lengths = features[:, index], lengths[index]
        else:
            features, lengths = self._features(index)
        scores = self.slopes @ features
        return self.xp.subtract(self.intercepts, scores, out=scores), lengths

    def _features(self, index: slice | Array = slice(None)) -> tuple[Array, Array]:
        features = self.frame.rows(self.rows.points(index))
        return features.T, self.xp.sqrt(squared_lengths(features))

    def errors(self, lengths: Array) -> Array:
        """A bound on the error of each score."""
        return lengths * self.spread[:, None] + self.slack[:, None] + self.noise * lengths * lengths

    def largest_errors(self, lengths: Array) -> Array:
        """For each row, a bound on the error of all its scores."""
        return lengths * (self.noise * lengths + self.spread.max()) + self.slack.max()
