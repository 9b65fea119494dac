"""Flags of the form NAME=VALUE, as people type them."""

import re
from collections.abc import Callable
from typing import TypeVar

import click

from ..errors import StrobeError
from ..feeds import ONLY_INPUT

Value = TypeVar("Value")

precision_flag = click.option(
    "--precision",
    type=click.Choice(["exact", "fp16", "bf16", "auto"], case_sensitive=False),
    help="Run a float32 model's matmuls, convolutions and attention in 16 bits.",
)


def shapes(given: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    """A shape without a name is that of the model's only input."""
    return _parse("--shape", given, _shape, "input=1x3x224x224", unnamed=ONLY_INPUT)


def dims(given: tuple[str, ...]) -> dict[str, int]:
    return _parse("--dim", given, _size, "sequence_length=128")


def options(given: tuple[str, ...], precision: str | None) -> dict[str, str]:
    """Those of --option, and --precision as one more."""
    pairs = _parse("--option", given, str, "fusion=0", split=str.partition)
    if precision and pairs.setdefault("precision", precision).lower() != precision:
        raise StrobeError("--precision and --option give two precisions; leave one out")
    return pairs


def variations(given: tuple[str, ...]) -> dict[str, list[str]]:
    pairs = _parse("--vary", given, _values, "batch_size=1,8,64")
    return {name.strip(): values for name, values in pairs.items()}


def _values(text: str) -> list[str] | None:
    return [each for each in re.split(r"[,;\s]+", text.strip().strip("[]()")) if each] or None


def _size(text: str) -> int | None:
    return int(text) if re.fullmatch(r"\d{1,100}", text.strip()) else None


def _shape(text: str) -> tuple[int, ...] | None:
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1].strip().removesuffix(",")
        if not inner:
            return ()
    if re.search(r",0\d", inner):  # In 1,024 the comma may as well group thousands.
        return None
    sizes = [_size(each) for each in re.split(r" *[,xX*\u00d7] *| +", inner)]
    return None if None in sizes else tuple(size or 0 for size in sizes)


def _parse(
    flag: str,
    given: tuple[str, ...],
    read: Callable[[str], Value | None],
    example: str,
    unnamed: str | None = None,
    split: Callable[[str, str], tuple[str, str, str]] = str.rpartition,
) -> dict[str, Value]:
    pairs: dict[str, Value] = {}
    for text in given:
        before, equals, after = split(text, "=")
        name, value = (before or None) if equals else unnamed, read(after)
        if name is None or value is None:
            raise StrobeError(f"cannot understand {flag} {text}; write it like {flag} {example}")
        if pairs.setdefault(name, value) != value:
            raise StrobeError(f"{flag} gives '{name or 'the input'}' two values; leave one out")
    return pairs
