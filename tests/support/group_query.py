"""GroupQueryAttention nodes with seeded inputs."""

import numpy as np

from harness import (
    normal,
    one_node,
)


def attention(lasts, length, past, size=16, packed=False, dtype="f4", extra=(), **attributes):
    """A model of 4 heads on 2, and its feeds. `lasts` is seqlens_k."""
    batch, total = len(lasts), max(lasts) + 1
    arrays = [normal(batch, length, heads * size, seed=i) for i, heads in enumerate((4, 2, 2))]
    if packed:
        arrays = [np.concatenate(arrays, -1), None, None]
    arrays += [None if past is None else normal(batch, 2, past, size, seed=i) for i in (3, 4)]
    arrays += [np.int32(lasts), np.array(total, np.int32)]
    arrays += [normal(total + 9, 8, seed=i) if "do_rotary" in attributes else None for i in (5, 6)]
    optional = {
        "positions": np.arange(batch * length).reshape(batch, length) + 2,
        "bias": normal(1, 4, length, total),
        "sinks": normal(4),
    }
    arrays += [array if name in extra else None for name, array in optional.items()]
    arrays = [a if a is None or a.dtype.kind != "f" else a.astype(dtype) for a in arrays]
    attributes |= {"domain": "com.microsoft", "num_heads": 4, "kv_num_heads": 2}
    model, feeds = one_node("GroupQueryAttention", arrays, outputs=3, **attributes)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, feeds
