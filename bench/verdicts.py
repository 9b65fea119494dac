"""Checking several models, of which some may not be to be had."""

import sys
from collections.abc import Callable, Iterable

from models import MissingModelError


def check_each(names: Iterable[str], agrees: Callable[[str], bool], oracle: str) -> None:
    """Exits with the names of those that disagree, once all have been tried."""
    failed = []
    for name in names:
        try:
            if not agrees(name):
                failed.append(name)
        except MissingModelError as error:
            print(f"skipped: {error}", file=sys.stderr)
    if failed:
        sys.exit(f"These differ from {oracle} by more than their tolerance: {', '.join(failed)}")
