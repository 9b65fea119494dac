"""What the names of nodes, inputs and axes say."""

import re

# Bounds the work that one name can cause.
_DEEPEST_MODULE = 24
# As exporters name a decoder's earlier keys and values.
CACHE = re.compile(r"past|cache")


def _parts(name: str) -> list[str]:
    return name.split("/") if "/" in name else re.split(r"\.(?!\d)", name)


def _joined(parts: list[str]) -> str:
    return "".join(f"/{part}" for part in parts[:_DEEPEST_MODULE] if part)


def path_of(module: str) -> str:
    """`encoder.layer.3` is `/encoder/layer.3`."""
    return _joined(_parts(module))


def module_of(node: str) -> str:
    """`/encoder/layer.3/MatMul` and `encoder.layer.3.fc` are in `/encoder/layer.3`."""
    return _joined(_parts(node)[:-1])


def is_batch_axis(name: str, axis: int, rank: int) -> bool:
    """It is called so, or is the first of several and is not called a length."""
    leads = axis == 0 and rank > 1
    return "batch" in name.lower() or (
        leads and not re.search("seq|len|time|frame|token", name, re.I)
    )
