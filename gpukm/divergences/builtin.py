"""The seven built-in divergences. `kernels_cuda/divergences.cuh` holds their CUDA twins."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from gpukm.arrays import Array, namespace, ordered_sum
from gpukm.divergences.base import Divergence, as_float64, register
from gpukm.divergences.domain import Domain

NON_NEGATIVE = Domain(
    low=0.0, remedy="Shift or clip the data, or use squared_euclidean, spherical or l1."
)


class Separable(Divergence):
    """A divergence that is `share` times the sum of a term for each column."""

    share: ClassVar[float] = 1.0

    @abstractmethod
    def terms(self, x: Array, y: Array) -> Array:
        """The term of each pair of entries."""

    def terms_at_zero(self, y: Array) -> Array:
        """`terms` where x is zero, bit for bit. The result may be y itself."""
        return self.terms(namespace(y).zeros(1), y)

    def _direct(self, x: Array, y: Array) -> Array:
        return self.share * ordered_sum(self.terms(x, y))


@register
class SquaredEuclidean(Separable):
    """½‖x - y‖²."""

    name = "squared_euclidean"
    share = 0.5

    def generator(self, x: Array) -> Array:
        return 0.5 * ordered_sum(as_float64(x) ** 2)

    def grad(self, x: Array) -> Array:
        return as_float64(x)

    def inv_grad(self, theta: Array) -> Array:
        return as_float64(theta)

    def terms(self, x: Array, y: Array) -> Array:
        difference = x - y
        difference *= difference
        return difference

    def terms_at_zero(self, y: Array) -> Array:
        return y * y


class _Logarithmic(Separable):
    logarithmic = True
    domain = NON_NEGATIVE

    def _positive(self, x: Array) -> Array:
        """`smooth`, or on the host x itself if it has no zero: looking is far quicker."""
        return x if isinstance(x, np.ndarray) and x.size and x.min() > 0 else self.smooth(x)

    def _log(self, x: Array) -> Array:
        return namespace(x).log(self.smooth(x))

    def _dips(self, x: Array) -> Array:
        """x log(x / floor) - x is negative below e times the floor, and never below -floor."""
        return self.floor * ((x > 0) & (x < 3 * self.floor)).sum(axis=-1)

    def _x_log_ratio(self, x: Array, y: Array) -> Array:
        terms = self._log_ratio(x, y)
        terms *= x
        return terms

    def _log_ratio(self, x: Array, y: Array) -> Array:
        ratio = self._positive(x) / self._positive(y)
        return namespace(x).log(ratio, out=ratio)


@register
class GeneralizedI(_Logarithmic):
    """Σ x log(x/y) - x + y, from the generator Σ x (log x - 1)."""

    name = "generalized_i"

    def generator(self, x: Array) -> Array:
        return ordered_sum(as_float64(x) * (self._log(x) - 1))

    def grad(self, x: Array) -> Array:
        return self._log(x)

    def inv_grad(self, theta: Array) -> Array:
        return namespace(theta).exp(as_float64(theta))

    def magnitude(self, x: Array) -> Array:
        return x.sum(axis=-1)

    def shortfall(self, x: Array) -> Array:
        return self._dips(x)

    def terms(self, x: Array, y: Array) -> Array:
        terms = self._x_log_ratio(x, y)
        terms += y - x
        return terms

    def terms_at_zero(self, y: Array) -> Array:
        return y


@register
class KullbackLeibler(GeneralizedI):
    """Σ x log(x/y) - x + y, from the generator Σ x log x. On distributions, Σ x log(x/y)."""

    name = "kl"
    aliases = ("kullback_leibler",)

    def generator(self, x: Array) -> Array:
        return ordered_sum(as_float64(x) * self._log(x))

    def grad(self, x: Array) -> Array:
        return self._log(x) + 1

    def inv_grad(self, theta: Array) -> Array:
        return namespace(theta).exp(as_float64(theta) - 1)


@register
class ItakuraSaito(_Logarithmic):
    """Σ x/y - log(x/y) - 1."""

    name = "itakura_saito"

    def generator(self, x: Array) -> Array:
        return -ordered_sum(self._log(x))

    def grad(self, x: Array) -> Array:
        return -1 / self.smooth(x)

    def inv_grad(self, theta: Array) -> Array:
        return -1 / as_float64(theta)

    def magnitude(self, x: Array) -> Array:
        return x.shape[-1]

    def terms(self, x: Array, y: Array) -> Array:
        ratio = self._positive(x) / self._positive(y)
        logarithm = namespace(x).log(ratio)
        ratio -= 1
        ratio -= logarithm
        return ratio


@register
class Logistic(_Logarithmic):
    """Σ x log(x/y) + (1 - x) log((1 - x)/(1 - y)): the KL divergence of Bernoulli variables."""

    name = "logistic"
    domain = Domain(0.0, 1.0, remedy="Scale the data to [0, 1], or use kl for counts.")

    def generator(self, x: Array) -> Array:
        x = as_float64(x)
        return ordered_sum(x * self._log(x) + (1 - x) * self._log(1 - x))

    def grad(self, x: Array) -> Array:
        return self._log(x) - self._log(1 - as_float64(x))

    def inv_grad(self, theta: Array) -> Array:
        return 1 / (1 + namespace(theta).exp(-as_float64(theta)))

    def magnitude(self, x: Array) -> Array:
        return x.shape[-1]

    def shortfall(self, x: Array) -> Array:
        # Against a zero of y, the other half of a term can lose as much again.
        return 2 * (self._dips(x) + self._dips(1 - x))

    def terms(self, x: Array, y: Array) -> Array:
        terms = self._x_log_ratio(x, y)
        terms += self._x_log_ratio(1 - x, 1 - y)
        return terms


@register
class L1(Separable):
    """Σ |x - y|. It is not a Bregman divergence, and `inv_grad` does not undo `grad`."""

    name = "l1"
    aliases = ("manhattan",)

    def generator(self, x: Array) -> Array:
        return ordered_sum(abs(as_float64(x)))

    def grad(self, x: Array) -> Array:
        return namespace(x).sign(as_float64(x))

    def inv_grad(self, theta: Array) -> Array:
        return as_float64(theta)

    def terms(self, x: Array, y: Array) -> Array:
        return abs(x - y)


@register
class Spherical(SquaredEuclidean):
    """1 - cos(x, y), computed as ½‖x - y‖² of unit rows. A zero row is at 1 from everything."""

    name = "spherical"
    aliases = ("cosine",)

    def generator(self, x: Array) -> Array:
        return namespace(x).zeros(as_float64(x).shape[:-1])

    def grad(self, x: Array) -> Array:
        x = as_float64(x)
        return over(x, lengths(x))

    def inv_grad(self, theta: Array) -> Array:
        return self.grad(theta)

    def _direct(self, x: Array, y: Array) -> Array:
        directed = (x != 0).any(axis=-1) & (y != 0).any(axis=-1)
        return namespace(x).where(directed, super()._direct(self.grad(x), self.grad(y)), 1.0)


def lengths(x: Array) -> Array:
    """The Euclidean length of each row, even of one whose squares underflow."""
    largest = abs(x).max(axis=-1)
    return largest * namespace(x).sqrt(ordered_sum(over(x, largest) ** 2))


def over(x: Array, sizes: Array) -> Array:
    """Each row divided by its size. A zero row stays zero."""
    return x / namespace(x).where(sizes > 0, sizes, 1.0)[..., None]
