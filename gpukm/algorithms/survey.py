"""The first passes over the rows: refusing bad values, and measuring the good ones."""

from operator import add, or_

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr, dense
from gpukm.backends.fixed_point import UNIT_WEIGHTS, Extent
from gpukm.backends.rows import Rows
from gpukm.data import Block, Dataset, step
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import EUCLIDEAN, Geometry

WEIGHTS = Domain(0.0, 1e50, remedy="Give 0 to a row that should not count, and rescale huge ones.")

Offence = tuple[int, int, float] | None


@step(Extent.merge)
def extent_of_rows(block: Block, geometry: Geometry) -> Extent:
    """The extent of the rows, once transformed and lifted."""
    return block.backend.survey(block.rows(geometry))


@step(Extent.merge)
def extent_of_values(block: Block, geometry: Geometry) -> Extent:
    """`extent_of_rows`, or for sparse rows one column that stands for all, which is quicker."""
    rows = block.rows(geometry)
    if not (rows.by_entries and rows.scales is None and rows.values.entries):
        return block.backend.survey(rows)
    entries = Rows(rows.values.trimmed().values[:, None], None, geometry)
    return block.backend.survey(entries).with_zeros(np.array([len(entries) < rows.values.size]))


@step(Extent.merge)
def extent_of_weights(block: Block, geometry: Geometry) -> Extent:
    weights = block.rows(geometry).weights
    return UNIT_WEIGHTS if weights is None else block.backend.survey(Rows(weights[:, None]))


@step(lambda left, right: min(left, right) if left and right else left or right)
def first_outside(block: Block, geometry: Geometry | None, domain: Domain) -> Offence:
    """The row, column and stored value of the first point (or with no geometry, weight) outside."""
    if geometry is not None:
        rows = block.rows(geometry)
    elif block.weights is not None:
        rows = Rows(block.weights[:, None])
    else:
        return None
    if not len(outside := block.backend.xp.flatnonzero(~block.backend.inside(rows, domain))):
        return None
    row = int(outside[0])
    _, column, _ = _found(domain.first_outside(rows.points(slice(row, row + 1))))
    return block.offset + row, column, float(dense(rows.values[row : row + 1])[0, column])


@step(add)
def count_weighted(block: Block) -> int:
    return len(block) if block.weights is None else int((block.weights > 0).sum())


@step(or_)
def any_sparse(block: Block) -> bool:
    return isinstance(block.values, Csr)


def acceptable_rows(block: Block, geometry: Geometry) -> Array:
    """For each row, whether it would pass `check_rows` and `check_weights`."""
    backend = block.backend
    good = backend.xp.ones(len(block), dtype="bool")
    for view, domain, _ in geometry.requirements():
        rows = block.rows(view)
        if not _within(backend.survey(rows), domain):
            good &= backend.inside(rows, domain)
    return good if block.weights is None else good & WEIGHTS.contains(block.weights)


def check_rows(dataset: Dataset, geometry: Geometry, by_column: bool = True) -> Extent:
    """Refuse any value that the transform or the divergence cannot take.

    Returns the extent of the points, unless they are unit rows, which need no second look.
    Without `by_column`, it may be that of all columns together.
    """
    seen, requirements = None, geometry.requirements()
    by_column = by_column or requirements[0][1].columns is not None
    measure = extent_of_rows if by_column else extent_of_values
    for view, domain, owner in requirements:
        if view.key != seen:
            extent, seen = dataset.run(measure, view), view.key
        if not _within(extent, domain):
            row, column, value = _found(dataset.run(first_outside, view, domain))
            raise domain.refusal(f"X at row {row}, column {column}", value, owner)
    return extent


def check_weights(dataset: Dataset) -> Extent:
    """Refuse weights that are negative or not finite, and return their extent."""
    if not dataset.weighted:
        return UNIT_WEIGHTS
    extent = dataset.run(extent_of_weights, EUCLIDEAN)
    if not _within(extent, WEIGHTS):
        row, _, value = _found(dataset.run(first_outside, None, WEIGHTS))
        kind = "A negative weight: sample_weight" if value < 0 else "sample_weight"
        raise WEIGHTS.refusal(f"{kind} at row {row}", value, "a weighted sum")
    return extent


def _within(extent: Extent, domain: Domain) -> bool:
    return bool(domain.contains(np.array([extent.low, extent.high])).all())


def _found(offence: Offence) -> tuple[int, int, float]:
    if offence is None:
        raise RuntimeError("The data changed between two passes. Do not write to it during a fit.")
    return offence
