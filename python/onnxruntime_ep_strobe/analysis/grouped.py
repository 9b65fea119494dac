"""Statistics of many groups of values at once, with no loop over them."""

from dataclasses import dataclass

import numpy as np

from ..traces.trace import Array


def distinct(keys: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, for integers from 0. Dense ones need no sorting."""
    if not keys.size or (top := int(keys.max())) > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_present = np.zeros(top + 1, bool)
    is_present[keys] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[keys]


@dataclass
class Grouped:
    """Values in the order of their groups, and ascending within each. No group is empty."""

    keys: Array
    count: Array
    first: Array
    values: Array
    # Where each was among those given.
    places: Array

    @classmethod
    def of(cls, group: Array, values: Array) -> "Grouped":
        keys, dense = distinct(group)
        order = np.argsort(values)
        # A stable sort of short integers takes linear time.
        order = order[np.argsort(dense[order].astype(np.min_scalar_type(len(keys))), kind="stable")]
        count = np.bincount(dense, minlength=len(keys))
        return cls(keys, count, np.cumsum(count) - count, values[order].astype(float), order)

    def quantile(self, fraction: float) -> Array:
        place = (self.count - 1) * fraction
        below, above = (
            self.values[self.first + to(place).astype(int)] for to in (np.floor, np.ceil)
        )
        between: Array = below + (above - below) * (place % 1)
        return between

    def middle(self, upper: bool = False) -> Array:
        """The place of each group's median, or of one of the two that it lies between."""
        places: Array = self.places[self.first + (self.count - 1 + upper) // 2]
        return places

    def mean_of(self, figures: Array) -> float:
        """Of a figure for each group, counted once for each of its values."""
        return float(np.average(figures, weights=self.count)) if self.count.size else 0.0

    def spread(self) -> float:
        """The distance between the quartiles as a share of the median, where there is one."""
        weights = self.count * (self.count > 1)
        middle = weights @ self.quantile(0.5)
        return float(weights @ (self.quantile(0.75) - self.quantile(0.25)) / (middle or np.inf))
