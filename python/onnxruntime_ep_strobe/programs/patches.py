"""Replacing attributes of ONNX Runtime's classes, and putting them back."""

import functools
from collections.abc import Callable
from typing import Any


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the original function, and then the arguments of each call."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*arguments: object, **keywords: object) -> Any:
            return wrapper(original, *arguments, **keywords)

        if name in vars(owner):
            self._undo.append(functools.partial(setattr, owner, name, vars(owner)[name]))
        else:
            self._undo.append(functools.partial(delattr, owner, name))
        setattr(owner, name, wrapped)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
