"""Writing what the user asked for."""

from pathlib import Path

from ..errors import StrobeError
from ..replacing import replacing


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(text, encoding, errors="backslashreplace", newline="")
    except OSError as error:
        raise StrobeError(f"cannot write {path}: {error.strerror}; choose another path") from error
