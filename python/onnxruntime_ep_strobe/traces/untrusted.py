"""A JSON object from a file, in which any value may be missing or of the wrong type."""

import contextlib
from collections.abc import Iterator

# Keeps sums and products of such numbers finite.
_LARGEST = 1e30
LONGEST_SHAPE = 16


class Untrusted:
    """Each getter returns its type, and an empty value where the file has something else."""

    __slots__ = ("members",)

    def __init__(self, value: object) -> None:
        self.members: dict[str, object] = value if isinstance(value, dict) else {}

    def __contains__(self, key: str) -> bool:
        return key in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def text(self, *keys: str) -> str:
        """The value of the first key that has one."""
        for key in keys:
            if isinstance(value := self.members.get(key), str | int | float):
                return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        return ""

    def number(self, key: str) -> float:
        return amount(self.members.get(key))

    def count(self, key: str) -> int:
        value = self.members.get(key)
        return value if type(value) is int and 0 <= value < _LARGEST else int(amount(value))

    def flag(self, key: str) -> bool:
        return self.members.get(key) in (True, "true", "1")

    def child(self, key: str) -> "Untrusted":
        return Untrusted(self.members.get(key))

    def children(self, key: str) -> "list[Untrusted]":
        return [Untrusted(each) for each in self._elements(key)]

    def texts(self, key: str) -> list[str]:
        return [each for each in self._elements(key) if isinstance(each, str)]

    def numbers(self, key: str) -> list[float]:
        return [amount(each) for each in self._elements(key)]

    def shape(self, key: str) -> tuple[int, ...]:
        return tuple(map(int, self.numbers(key)[:LONGEST_SHAPE]))

    def integers(self, key: str) -> list[int]:
        """These may be negative."""
        return [int(_signed(each)) for each in self._elements(key)]

    def _elements(self, key: str) -> list[object]:
        value = self.members.get(key)
        return value if isinstance(value, list) else []


def amount(value: object) -> float:
    """A number that is not negative."""
    return max(0.0, _signed(value))


def _signed(value: object) -> float:
    """ONNX Runtime writes the numbers among an event's args as text."""
    if isinstance(value, str | int | float):
        with contextlib.suppress(ValueError, OverflowError):
            if abs(number := float(value)) < _LARGEST:
                return number
    return 0.0
