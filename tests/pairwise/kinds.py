"""Each way in which the estimators that compare rows can run, on a few dozen rows."""

import gpukm

KINDS = {
    "pam": ("KMedoids", {}),
    "clara": ("KMedoids", {"sample_size": 25, "n_samples": 2, "metric": "manhattan"}),
    "gram": ("KernelKMeans", {"init": "k-means++"}),
    "polynomial": ("KernelKMeans", {"kernel": "polynomial"}),
    "nystrom": ("KernelKMeans", {"n_landmarks": 12, "kernel": "laplacian", "max_iter": 3}),
    "knn": ("SpectralClustering", {"n_init": 1}),
    "landmarks": ("SpectralClustering", {"n_landmarks": 40, "n_init": 1}),
    "rbf": ("SpectralClustering", {"affinity_type": "rbf", "n_landmarks": 40, "n_init": 1}),
    "epsilon": ("SpectralClustering", {"affinity_type": "epsilon", "n_init": 1}),
}
METHODS = {"pam": "pam", "clara": "clara", "nystrom": "nystrom"}
METHODS |= {"landmarks": "landmarks", "rbf": "landmarks"}


def build(kind, **changes):
    name, parameters = KINDS[kind]
    usual = {"n_clusters": 3, "device": "numpy", "random_state": 0}
    return getattr(gpukm, name)(**usual | parameters | changes)


def fitted(kind, X, weights=None, **changes):
    return build(kind, **changes).fit(X, sample_weight=weights)
