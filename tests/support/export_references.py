"""What export_dynamo.py and export_optimum.py share: seeded weights, and PyTorch's own results."""

import pickle
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found]

Tensors = dict[str, Any]


def seeded(model: Any) -> Any:
    """Libraries start biases and gates at 0 and norms at 1, which would hide a wrong operand."""
    for weight in model.parameters():
        if weight.ndim == 1 or not weight.any():
            weight.data += torch.randn_like(weight) * (0.1 if weight.ndim == 1 else 0.02)
    return model.eval().requires_grad_(False)


def tokens(batch: int, length: int) -> Any:
    return torch.randint(5, 200, (batch, length))


def save_runs(file: Path, runs: list[tuple[Tensors, list[Any]]]) -> None:
    """Each Run's feeds and leading outputs. The benchmark times the first."""
    arrays = [
        ({name: each.numpy() for name, each in feeds.items()}, [each.numpy() for each in outputs])
        for feeds, outputs in runs
    ]
    file.write_bytes(pickle.dumps(arrays))
