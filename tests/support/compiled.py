"""Compiling models for tests, and models that have all that a context can hold."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import xxhash

import onnxruntime_ep_strobe as strobe
from block_quantized import layer
from harness import PROVIDER, ints, normal, parse, session_options

# As the harness's sessions have them.
OPTIONS = {
    "use_tf32": "0",
    "decline_islands": "0",
    "autotune": "0",
    "candidates": "flash_attention,nibble_matmul",
}


def compiler(model, embed=False, **options):
    given = session_options()
    devices = [each for each in ort.get_ep_devices() if each.ep_name == PROVIDER]
    given.add_provider_for_devices(devices[:1], OPTIONS | {k: str(v) for k, v in options.items()})
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.ModelCompiler(given, source, embed_compiled_data_into_model=embed)


def compiled(model, folder, embed=False, **options):
    path = folder / "compiled.onnx"
    compiler(model, embed, **options).compile_to_file(str(path))
    return path


def context_of(path):
    return path.with_name(f"{path.stem}_strobe.bin")


def memory(session):
    return strobe.inspect(session)["memory"]


def set_attribute(path, name, value, node=0):
    """Of the first node that has one of this name, or of a later one."""
    model = onnx.load(path)
    attribute = [a for each in model.graph.node for a in each.attribute if a.name == name][node]
    attribute.s = value.encode() if isinstance(value, str) else value
    onnx.save(model, path)


@dataclass
class Context:
    """A context's file, read and written by docs/dev/compiled-format.md alone."""

    parts: bytes
    manifest: dict

    @staticmethod
    def of(path):
        whole = context_of(path).read_bytes()
        (start,) = struct.unpack_from("<q", whole, 48)
        return Context(whole[64:start], json.loads(whole[start:]))

    def replace(self, path, version=1):
        """With a right checksum, in the file and in the model."""
        text = json.dumps(self.manifest).encode()
        start = 64 + len(self.parts)
        covered = struct.pack("<qq", start, start + len(text)) + self.parts + text
        pieces = (covered[at : at + 2**20] for at in range(0, len(covered), 2**20))
        checksum = xxhash.xxh128_hexdigest("".join(map(xxhash.xxh128_hexdigest, pieces)).encode())
        draft = Path(f"{path}.draft")
        draft.write_bytes(b"STROBECX" + struct.pack("<q", version) + checksum.encode() + covered)
        draft.replace(context_of(path))
        count = sum(node.op_type == "EPContext" for node in onnx.load(path).graph.node)
        for node in range(count):
            set_attribute(path, "notes", checksum, node)


def sampler():
    """Weights of each kind and packing, attributes of each kind, an If and a declined node."""
    nibbles, weights, _ = layer(64, 24, zeros="packed", scale_type=np.float16)
    codes = np.random.default_rng(0).integers(0, 255, (24, 20), np.uint8)
    return parse(
        f"""(float[batch, 3, side, side] image) => (y, counts, grown) {{
            conv = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(image, filters)
            leaky = LeakyRelu<alpha=0.25>(conv)
            grown = Resize<mode="linear">(leaky, "", factors)
            pooled = ReduceMean<keepdims=0>(leaky, axes)
            x = MatMul(pooled, dense)
            small = {nibbles}
            declined = ai.onnx.ml.Binarizer<threshold=0.5>(small)
            bytes = Cast<to=2>(declined)
            counts = MatMulInteger(bytes, codes)
            shape = Shape(small)
            halves = ConstantOfShape<value=float[1] {{0.5}}>(shape)
            size = Size(small)
            is_single = Equal(size, width)
            y = If(is_single) <
                then_branch = one () => (float[?, 24] sum) {{ sum = Add(small, halves) }},
                else_branch = many () => (float[?, 24] product) {{
                    product = MatMul(small, square) }}
            >
        }}""",
        filters=normal(8, 3, 3, 3),
        factors=np.float32([1, 1, 2, 2]),
        axes=ints(2, 3),
        dense=normal(8, 64),
        codes=codes,
        width=np.int64(24),
        square=normal(24, 24),
        **weights,
    )


def sampler_feeds():
    return [{"image": normal(batch, 3, side, side)} for batch, side in [(1, 8), (3, 6), (2, 10)]]


def stack(width=256, layers=4, rows="rows"):
    """Dense layers, of 1 MiB in all by default."""
    nodes = " ".join(f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(m{i})" for i in range(layers))
    weights = {f"w{i}": normal(width, width, seed=i) / 16 for i in range(layers)}
    return parse(f"(float[{rows}, {width}] h0) => (h{layers}) {{ {nodes} }}", **weights)
