"""Time the tensor kernels under each choice of tiles: `python -m bench.gpu.tiles [N,D,K ...]`."""

from collections.abc import Callable

import click
import cupy
import numpy as np

from bench import markdown
from bench.gpu.rows import ROWS
from bench.gpu.timing import back_to_back
from bench.problems import Shape, overlapping_clusters, starting_centers
from gpukm.backends.cuda import tiling
from gpukm.backends.cuda.card import Card, open_card
from gpukm.backends.cuda.cascade import Cascade
from gpukm.backends.cuda.kernels import Kernels
from gpukm.backends.rows import Rows

_DRAWN_ROWS = 2**17


@click.command()
@click.argument("shapes", nargs=-1)
@click.option("--rehearse", is_flag=True)
def main(shapes: tuple[str, ...], rehearse: bool) -> None:
    """The default shapes are those of the GPU table."""
    table = [(row.tiny() if rehearse else row).shape for row in ROWS]
    chosen = [Shape(*map(int, shape.split(","))) for shape in shapes] or dict.fromkeys(table)
    wide = [shape for shape in chosen if shape.d >= tiling.NARROWEST_FOR_TENSOR]
    click.echo(
        "Milliseconds for one assignment, by (teams, tile, positions). * marks the default.\n"
    )
    click.echo(markdown.table([_compare(open_card(0), shape, not rehearse) for shape in wide]))


def _compare(card: Card, shape: Shape, timed: bool) -> dict[str, str | None]:
    drawn = overlapping_clusters(shape._replace(n=min(shape.n, max(_DRAWN_ROWS, 2 * shape.k))))
    rows = Rows(cupy.asarray(drawn)[cupy.arange(shape.n) % len(drawn)])
    centres = cupy.asarray(starting_centers(drawn, shape.k).astype(np.float64))
    frame, default = rows.frame(centres), tiling.tiles_for(card, shape.k, shape.d)
    copy, first = Kernels(card).pack_rows(rows, frame), None
    found: dict[str, str | None] = {"n, d, k": str(shape)}
    for tiles in tiling.choices(card):
        script: list[Callable[[], None]] = []
        packed, labels = (
            Kernels(card).pack_centres(frame, centres, tiles),
            cupy.empty(shape.n, "int32"),
        )
        cascade = Cascade(Kernels(card, script), rows, labels, None)
        cascade.narrow_down(frame, packed, copy)
        cascade.direct(centres)
        for launch in script:
            launch()
        first = labels.copy() if first is None else first
        if wrong := int((labels != first).sum()):
            raise click.ClickException(f"{tiles} changes {wrong} labels at {shape}.")
        took = f"{1000 * back_to_back(script[0]):.3f}" if timed else "agrees"
        found[str(tuple(tiles))] = took + "*" * (tiles == default)
    return found


if __name__ == "__main__":
    main()
