"""Two divergences, written as a user would write them."""

import numpy as np

from gpukm.divergences import Divergence, namespace, register


@register
class Exponential(Divergence):
    """Separable: F(x) = Σ exp(x)."""

    name = "test_exponential"

    def generator(self, x):
        return namespace(x).exp(x).sum(axis=-1)

    def grad(self, x):
        return namespace(x).exp(x)

    def inv_grad(self, theta):
        return namespace(theta).log(theta)


@register
class Mahalanobis(Divergence):
    """With a parameter, and columns that interact: F(x) = ½ xᵀ A x."""

    name = "test_mahalanobis"

    def __init__(self, matrix):
        self.matrix = matrix

    def generator(self, x):
        return 0.5 * (x * self.grad(x)).sum(axis=-1)

    def grad(self, x):
        return _times(self.matrix, x)

    def inv_grad(self, theta):
        return _times(np.linalg.inv(self.matrix), theta)


def _times(matrix, x):
    return (namespace(x).asarray(matrix) * x[..., None, :]).sum(axis=-1)


MATRIX = [[4.0, 1.0, 0.0], [1.0, 2.0, -0.5], [0.0, -0.5, 0.5]]
