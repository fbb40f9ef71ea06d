"""The distances among series that their silhouette is taken in."""

from collections.abc import Iterator

from gpukm.algorithms.series.centres import Separations
from gpukm.arrays import Array
from gpukm.backends import Backend
from gpukm.backends.rows import Rows
from gpukm.data import Block
from gpukm.divergences.elastic import Elastic


def between_series(backend: Backend, rows: Rows) -> Iterator[Array]:
    """Their table, which is symmetric."""
    assert isinstance(rows.geometry, Elastic)
    block, others = Block(backend, rows.values), Separations(rows.geometry, rows.values, 0)
    read = others.reader(block)
    for span in others.spans(block):
        yield others.as_distances(read(span))
