"""ONNX Runtime's own format for models."""

import os
from pathlib import Path


def is_ort_format(model: str | os.PathLike[str] | bytes) -> bool:
    """Whether it is in ONNX Runtime's own format, whatever it is called."""
    if not isinstance(model, bytes):
        with Path(model).open("rb") as file:
            model = file.read(8)
    return model[4:8] == b"ORTM"
