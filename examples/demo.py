"""Cluster handwritten digits under three divergences, then save and load a model: `make demo`."""

import tempfile
import time
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.metrics import normalized_mutual_info_score

import gpukm
from gpukm.backends.cuda import discovery
from gpukm.errors import DeviceError

# Three views of an image: a point, a direction, and a distribution of ink.
SETTINGS = (
    {"divergence": "squared_euclidean"},
    {"divergence": "spherical"},
    {"divergence": "kl", "input_transform": "normalize"},
)


def choose_device() -> str:
    try:
        discovery.pick_card(None)
    except DeviceError as reason:
        print(f"Running on the CPU. {reason}")
        return "cpu"
    print("Running on the GPU.")
    return "cuda"


def main() -> None:
    device = choose_device()
    X, digits = load_digits(return_X_y=True)
    print(f"\n{len(X):,} handwritten digits of 8 × 8 pixels, in 10 clusters; best of 5 starts.\n")

    print(f"{'divergence':<18} {'iterations':>10} {'cost':>12} {'NMI':>6} {'seconds':>8}")
    for settings in SETTINGS:
        model = gpukm.GeneralizedKMeans(10, n_init=5, device=device, random_state=0, **settings)
        start = time.perf_counter()
        model.fit(X)
        seconds = time.perf_counter() - start
        agreement = normalized_mutual_info_score(digits, model.labels_)
        print(
            f"{model.divergence:<18} {model.n_iter_:>10} {model.cost_:>12,.1f}"
            f" {agreement:>6.3f} {seconds:>8.2f}"
        )
    print("\nNMI is the agreement with the true digits, from 0 to 1. Costs are in each")
    print("divergence's own units. A first run's times can include compiling kernels.")

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "digits")
        same = (gpukm.load(Path(folder) / "digits").predict(X) == model.labels_).sum()
    print(f"\nSaved the last model and loaded it: {same:,} of {len(X):,} labels are the same.")


if __name__ == "__main__":
    main()
