"""The 4-bit decoder of decoders.py as GGUF for llama.cpp, with the same codes and scales."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoders import BLOCK, Shape, Weights, quantize, smollm_weights
from models import cached


def _q4_0(matrix: NDArray[Any]) -> NDArray[Any]:
    """A block is a float16 scale, then bytes whose low nibbles are the first half of its codes.
    The scales of bfloat16 weights fit float16, unless they are tiny."""
    pairs, scales = quantize(matrix)
    codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*scales.shape, 2, BLOCK // 2)
    scale_bytes = scales.astype(np.float16)[..., None].view(np.uint8)
    blocks = np.concatenate([scale_bytes, codes[..., 0, :] | codes[..., 1, :] << 4], -1)
    return blocks.reshape(len(matrix), -1)


def _interleaved(projection: NDArray[Any], head: int) -> NDArray[Any]:
    """llama.cpp rotates pairs of neighbours, where Hugging Face pairs a head's halves."""
    halves = projection.reshape(-1, 2, head // 2, projection.shape[1])
    return halves.swapaxes(1, 2).reshape(projection.shape)


def _write(path: Path, shape: Shape, weights: Weights) -> None:
    gguf = importlib.import_module("gguf")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(shape.positions)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.inner)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_rope_freq_base(shape.theta)
    writer.add_layer_norm_rms_eps(shape.epsilon)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    table = "model.embed_tokens.weight"
    for name, value in (weights | {"lm_head.weight": weights[table]}).items():
        theirs = names.get_name(name, try_suffixes=(".weight",))
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            value = _interleaved(value, shape.head)
        if value.ndim == 1 or name == table:
            writer.add_tensor(theirs, value)
        else:
            writer.add_tensor(theirs, _q4_0(value), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def smollm_gguf() -> Path:
    """Every matmul is Q4_0. As in the ONNX model, tokens are looked up in a float32 table."""
    return cached("smollm2_135m_q4_0.gguf", lambda path: _write(path, *smollm_weights()))
