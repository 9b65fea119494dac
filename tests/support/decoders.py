"""Llama-like decoders as ONNX, in the forms that exporters give, with real or random weights."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from models import cached, from_hub

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# "Once upon a time, there lived an old lighthouse keeper"
SMOLLM_PROMPT = [6403, 1980, 253, 655, 28, 665, 4161, 354, 1573, 33059, 40061]
BLOCK = 32

Weights = dict[str, NDArray[Any]]
# GroupQueryAttention with packed QKV and its own rotation; the same with neither; no contrib
# attention at all.
Form = Literal["packed", "separate", "plain"]


@dataclass(frozen=True)
class Shape:
    layers: int = 2
    width: int = 64
    heads: int = 4
    kv_heads: int = 2
    inner: int = 96
    vocabulary: int = 50
    positions: int = 1024
    theta: float = 10_000
    epsilon: float = 1e-5

    @property
    def head(self) -> int:
        return self.width // self.heads


def random_weights(shape: Shape) -> Weights:
    """Under Hugging Face's names."""
    rng = np.random.default_rng(0)
    width, shared = shape.width, shape.kv_heads * shape.head
    sizes = {"embed_tokens": (shape.vocabulary, width), "norm": (width,)}
    for layer in range(shape.layers):
        own = {
            "input_layernorm": (width,),
            "post_attention_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (shared, width),
            "self_attn.v_proj": (shared, width),
            "self_attn.o_proj": (width, width),
            "mlp.gate_proj": (shape.inner, width),
            "mlp.up_proj": (shape.inner, width),
            "mlp.down_proj": (width, shape.inner),
        }
        sizes |= {f"layers.{layer}.{name}": size for name, size in own.items()}
    return {
        f"model.{name}.weight": rng.normal(len(size) == 1, size[-1] ** -0.5, size).astype("f4")
        for name, size in sizes.items()
    }


def quantize(matrix: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """MatMulNBits' codes and scales: 4 bits, rounded to nearest, with 8 as zero."""
    blocks = matrix.reshape(len(matrix), -1, BLOCK)
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)
    scales = np.where(peaks == 0, 1, peaks / -8)
    codes = np.clip(np.rint(blocks / scales) + 8, 0, 15).astype(np.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4, scales[..., 0]


class _Writer:
    def __init__(self, shape: Shape, weights: Weights, form: Form, q4: bool, dtype: Any) -> None:
        self.shape, self.given, self.form, self.q4, self.dtype = shape, weights, form, q4, dtype
        self.nodes: list[str] = []
        self.constants: Weights = {}

    def node(self, op: str, *inputs: str, outputs: str = "") -> str:
        outputs = outputs or f"v{len(self.nodes)}"
        self.nodes.append(f"{outputs} = {op}({', '.join(inputs)})")
        return outputs

    def constant(self, value: Any) -> str:
        value = np.asarray(value)
        name = f"w{len(self.constants)}"
        self.constants[name] = value.astype(self.dtype) if value.dtype.kind == "f" else value
        return name

    def linear(self, x: str, *names: str, output: str = "") -> str:
        matrix = np.concatenate([self.given[f"model.{name}.weight"] for name in names])
        if not self.q4:
            return self.node("MatMul", x, self.constant(matrix.T), outputs=output)
        columns, depth = matrix.shape
        op = f"com.microsoft.MatMulNBits<K={depth}, N={columns}, bits=4, block_size={BLOCK}>"
        return self.node(op, x, *map(self.constant, quantize(matrix)), outputs=output)

    def norm(self, residual: str, change: str | None, name: str) -> tuple[str, str]:
        """The normalised sum, and the sum."""
        scale = self.constant(self.given[f"model.{name}.weight"])
        op = f"SimplifiedLayerNormalization<epsilon={self.shape.epsilon:.9f}>"
        if change is None:
            return self.node(op, residual, scale), residual
        normed, total = f"v{len(self.nodes)}", f"sum{len(self.nodes)}"
        self.node(f"com.microsoft.Skip{op}", residual, change, scale, outputs=f"{normed},,,{total}")
        return normed, total

    def plain_attention(self, q: str, k: str, v: str, layer: int) -> str:
        shape = self.shape

        def by_heads(x: str) -> str:
            x = self.node("Reshape", x, self.constant([0, 0, -1, shape.head]))
            return self.node("Transpose<perm=[0,2,1,3]>", x)

        def with_past(x: str, kind: str) -> str:
            past, present = f'"past_key_values.{layer}.{kind}"', f'"present.{layer}.{kind}"'
            self.node("Concat<axis=2>", past, by_heads(x), outputs=present)
            return self.node("Unsqueeze", present, self.constant([2]))

        grouped = self.constant([0, shape.kv_heads, shape.heads // shape.kv_heads, -1, shape.head])
        keys = self.node("Transpose<perm=[0,1,2,4,3]>", with_past(k, "key"))
        scores = self.node("MatMul", self.node("Reshape", by_heads(q), grouped), keys)
        scores = self.node("Mul", scores, self.constant(shape.head**-0.5))
        scores = self.node("Where", "visible", scores, self.constant(-math.inf))
        mixed = self.node("MatMul", self.node("Softmax", scores), with_past(v, "value"))
        mixed = self.node("Transpose<perm=[0,3,1,2,4]>", mixed)
        return self.node("Reshape", mixed, self.constant([0, 0, -1]))

    def attention(self, x: str, layer: int, tables: list[str]) -> str:
        names = [f"layers.{layer}.self_attn.{each}_proj" for each in "qkv"]
        if self.form == "packed":
            q, k, v = self.linear(x, *names), '""', '""'
        else:
            q, k, v = (self.linear(x, name) for name in names)
            q, k = (
                self.node("com.microsoft.RotaryEmbedding", each, "position_ids", *tables)
                for each in (q, k)
            )
        if self.form == "plain":
            return self.plain_attention(q, k, v, layer)
        rotates = self.form == "packed"
        op = (
            f"com.microsoft.GroupQueryAttention<num_heads={self.shape.heads}, "
            f"kv_num_heads={self.shape.kv_heads}, do_rotary={rotates:d}>"
        )
        pasts = [f'"past_key_values.{layer}.{kind}"' for kind in ("key", "value")]
        outputs = f'mixed{layer}, "present.{layer}.key", "present.{layer}.value"'
        self.node(op, q, k, v, *pasts, "lasts", "total", *tables * rotates, outputs=outputs)
        return f"mixed{layer}"

    def lengths(self) -> None:
        total = self.node("Gather", self.node("Shape", "attention_mask"), self.constant(1))
        if self.form == "plain":
            keys = self.node("Range", self.constant(0), total, self.constant(1))
            queries = self.node("Unsqueeze", "position_ids", self.constant([1, 2, 4]))
            self.node("LessOrEqual", keys, queries, outputs="visible")
            return
        counts = self.node("ReduceSum<keepdims=0>", "attention_mask", self.constant([1]))
        self.node("Cast<to=6>", self.node("Sub", counts, self.constant(1)), outputs="lasts")
        self.node("Cast<to=6>", total, outputs="total")

    def last_token(self, x: str) -> str:
        starts, ends, axes = (self.constant([each]) for each in (-1, np.iinfo(np.int64).max, 1))
        return self.node("Slice", x, starts, ends, axes)

    def write(self, last_only: bool) -> None:
        shape = self.shape
        speeds = shape.theta ** (-np.arange(0, shape.head, 2) / shape.head)
        angles = np.outer(np.arange(shape.positions), speeds)
        tables = [self.constant(np.cos(angles)), self.constant(np.sin(angles))]
        self.lengths()
        table = self.constant(self.given["model.embed_tokens.weight"])
        residual, change = self.node("Gather", table, "input_ids"), None
        for layer in range(shape.layers):
            own = f"layers.{layer}."
            x, residual = self.norm(residual, change, own + "input_layernorm")
            change = self.linear(self.attention(x, layer, tables), own + "self_attn.o_proj")
            if last_only and layer == shape.layers - 1:
                residual, change = self.last_token(residual), self.last_token(change)
            x, residual = self.norm(residual, change, own + "post_attention_layernorm")
            gate, up = (self.linear(x, f"{own}mlp.{each}_proj") for each in ("gate", "up"))
            gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
            change = self.linear(gated, own + "mlp.down_proj")
        self.linear(self.norm(residual, change, "norm")[0], "embed_tokens", output="logits")


def decoder(
    shape: Shape,
    weights: Weights,
    form: Form = "packed",
    q4: bool = False,
    dtype: Any = np.float32,
    last_only: bool = False,
) -> onnx.ModelProto:
    """With `last_only`, only the last token goes on from the last attention, as in llama.cpp."""
    writer = _Writer(shape, weights, form, q4, dtype)
    writer.write(last_only)
    real = "float" if dtype == np.float32 else "float16"

    def caches(prefix: str, length: str) -> list[str]:
        dims = f"{real}[batch, {shape.kv_heads}, {length}, {shape.head}]"
        kinds = [(layer, kind) for layer in range(shape.layers) for kind in ("key", "value")]
        return [f'{dims} "{prefix}.{layer}.{kind}"' for layer, kind in kinds]

    inputs = ["int64[batch, length] input_ids", "int64[batch, all] attention_mask"]
    inputs += ["int64[batch, length] position_ids"] * (form != "packed")
    inputs += caches("past_key_values", "past")
    rows = 1 if last_only else "length"
    outputs = [f"{real}[batch, {rows}, {shape.vocabulary}] logits", *caches("present", "present")]
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        f"decoder ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(writer.nodes)} }}"
    )
    for node in model.graph.node:
        node.name = f"{node.op_type}:{node.output[0]}"
    for name, value in writer.constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def _read_bfloat16_safetensors(path: Path) -> Weights:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    weights = {}
    for name, entry in json.loads(contents[8:start]).items():
        if name != "__metadata__":
            offset = start + entry["data_offsets"][0]
            halves = np.frombuffer(contents, np.uint16, math.prod(entry["shape"]), offset)
            weights[name] = (halves.astype(np.uint32) << 16).view("f4").reshape(entry["shape"])
    return weights


def smollm_weights() -> tuple[Shape, Weights]:
    config = json.loads(from_hub(SMOLLM, "config.json").read_text())
    keys = "num_hidden_layers hidden_size num_attention_heads num_key_value_heads intermediate_size"
    keys += " vocab_size max_position_embeddings rope_theta rms_norm_eps"
    weights = _read_bfloat16_safetensors(from_hub(SMOLLM, "model.safetensors"))
    return Shape(*(config[key] for key in keys.split())), weights


def smollm(q4: bool, last_only: bool = False) -> Path:
    """SmolLM2-135M-Instruct, made once from its published weights."""

    def write(path: Path) -> None:
        model = decoder(*smollm_weights(), q4=q4, last_only=last_only)
        path.write_bytes(model.SerializeToString())

    return cached(f"smollm2_135m_{'q4' if q4 else 'fp32'}{'_last' * last_only}.onnx", write)
