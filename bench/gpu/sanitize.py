"""Small fits for compute-sanitizer to watch: `python -m bench.gpu.sanitize D`."""

import sys
from itertools import cycle, product

import cupy
import numpy as np

from bench.problems import Shape, unit_interval_clusters
from gpukm import GeneralizedKMeans

DIVERGENCES = (
    "squared_euclidean",
    "kl",
    "generalized_i",
    "itakura_saito",
    "logistic",
    "l1",
    "spherical",
)
RULES = ("mean", "dual", "gradient")
SEEDINGS = ("k-means++", "k-means||", "random")

# None fills a whole number of tiles, so every kernel meets a ragged edge.
ROWS, CLUSTERS, MANY_CLUSTERS = 523, 11, 267


def main(d: int) -> None:
    # A pool would hide an overrun that stays inside one of its blocks. The emulator has none.
    if hasattr(cupy.cuda, "set_allocator"):
        cupy.cuda.set_allocator(None)
    X = unit_interval_clusters(Shape(ROWS, d, CLUSTERS))
    X[-50:] = X[0]  # Ties, for the float64 re-check.
    weights = cupy.asarray(np.linspace(0, 2, ROWS))
    inputs = cycle([("float32", None), ("float64", None), ("float32", weights), ("float16", None)])

    # Every divergence meets every rule and every seeding; rules and seedings take turns to meet.
    for (turn, divergence), rule in product(enumerate(DIVERGENCES), range(len(RULES))):
        settings = {
            "divergence": divergence,
            "centroid": RULES[rule],
            "init": SEEDINGS[(rule + turn) % len(SEEDINGS)],
        }
        dtype, sample_weight = next(inputs)
        print(dtype, settings, flush=True)
        rows = cupy.asarray(X.astype(dtype))
        model = GeneralizedKMeans(CLUSTERS, max_iter=2, device="cuda", random_state=0, **settings)
        model.fit(rows, sample_weight=sample_weight).nearest(rows, m=2)

    # A race needs a shared buffer that is used twice, which takes several tiles of centres.
    # Widened, the longest rows no longer fit in shared memory, and nor do the totals.
    for copies in 1, 3:
        print(f"{MANY_CLUSTERS} clusters, {copies * d} columns", flush=True)
        model = GeneralizedKMeans(
            MANY_CLUSTERS, init="random", max_iter=2, device="cuda", random_state=0
        )
        model.fit(cupy.asarray(np.tile(X, copies)))
    cupy.cuda.Device().synchronize()


if __name__ == "__main__":
    main(int(sys.argv[1]))
