"""Writing a file so that a failure, or Ctrl-C, leaves what was there before."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .interrupts import finally_call


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write. That file takes the place of `path`, or of what it links to, on success."""
    if path.exists() and not path.is_file():  # Such as a pipe or /dev/stdout.
        yield path
        return
    target = path.resolve()
    draft = target.with_name(f".strobe-{uuid.uuid4().hex}")
    with finally_call(lambda: draft.unlink(missing_ok=True)):
        yield draft
        if target.exists():
            target.open("ab").close()  # Renaming would pass over a file's protection.
            shutil.copymode(target, draft)
        draft.replace(target)
