"""Single operators at the sizes of real models: Strobe's CPU device against ORT's CPU provider."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import time
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime as ort

import onnxruntime_ep_strobe as strobe

ROUNDS = 15


class Case(NamedTuple):
    """One node. Its first `fed` inputs are fed and the rest are weights. A tuple is the shape of
    random floats, and a function makes an array from a generator."""

    op: str
    inputs: list[Any]
    attributes: dict[str, Any]
    fed: int = 1


def upsampling(x: tuple[int, ...], w: tuple[int, ...], stride: int, group: int = 1) -> Case:
    rank = len(x) - 2
    pads = [(w[2] - stride) // 2] * 2 * rank
    attributes = {"strides": [stride] * rank, "pads": pads, "group": group}
    return Case("ConvTranspose", [x, w, (w[1] * group,)], attributes)


def resizing(x: tuple[int, ...], scale: float, **attributes: Any) -> Case:
    return Case("Resize", [x, None, np.array([1, 1, scale, scale], np.float32)], attributes)


def pooling(op: str, x: tuple[int, ...], size: int, stride: int, pad: int = 0) -> Case:
    rank = len(x) - 2
    window = {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
    return Case(op, [x], window)


def warping(x: tuple[int, ...], places: tuple[int, ...], **attributes: Any) -> Case:
    return Case("GridSample", [x, (x[0], *places, len(places))], attributes, 2)


def following_flow(x: tuple[int, ...]) -> Case:
    def grid(random: np.random.Generator) -> Any:
        places = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in x[:1:-1])), -1)
        return (places + random.normal(0, 0.01, places.shape))[None].astype(np.float32)

    return Case("GridSample", [x, grid], {}, 2)


def aligning(x: tuple[int, ...], regions: int, bins: int, ratio: int, mode: str = "avg") -> Case:
    def boxes(random: np.random.Generator) -> Any:
        sizes = random.uniform(0.1, 0.5, (regions, 2))
        corners = random.uniform(0, 1 - sizes)
        return (np.hstack([corners, corners + sizes]) * x[-1]).astype(np.float32)

    shape = {"output_height": bins, "output_width": bins, "sampling_ratio": ratio, "mode": mode}
    return Case("RoiAlign", [x, boxes, np.zeros(regions, np.int64)], shape, 3)


def finding(x: tuple[int, ...], share: float, dtype: type = bool) -> Case:
    return Case("NonZero", [lambda random: (random.random(x) < share).astype(dtype)], {})


def summing(x: tuple[int, ...], axis: int, dtype: type = np.float32, **attributes: Any) -> Case:
    terms = [lambda random: random.uniform(0, 2, x).astype(dtype), np.array(axis)]
    return Case("CumSum", terms, attributes)


CASES = {
    "ConvTranspose, vocoder's first": upsampling((1, 256, 200), (256, 128, 16), 8),
    "ConvTranspose, vocoder's last": upsampling((1, 64, 12800), (64, 32, 8), 4),
    "ConvTranspose, 4x4": upsampling((1, 256, 32, 32), (256, 128, 4, 4), 2),
    "ConvTranspose, 3x3": upsampling((1, 256, 32, 32), (256, 128, 3, 3), 2),
    "ConvTranspose, depthwise": upsampling((1, 64, 64, 64), (64, 1, 4, 4), 2, 64),
    "Resize, nearest": resizing((1, 128, 40, 40), 2),
    "Resize, linear": resizing((1, 64, 64, 64), 2, mode="linear"),
    "Resize, cubic": resizing((1, 3, 256, 256), 2, mode="cubic"),
    "Resize, antialias": resizing((1, 3, 900, 900), 0.25, mode="linear", antialias=1),
    "MaxPool, 3x3 by 2": pooling("MaxPool", (1, 64, 112, 112), 3, 2, 1),
    "MaxPool, 2x2 by 2": pooling("MaxPool", (1, 128, 56, 56), 2, 2),
    "MaxPool, 3x3 by 1": pooling("MaxPool", (1, 480, 14, 14), 3, 1, 1),
    "MaxPool, 5x5 by 1": pooling("MaxPool", (1, 256, 20, 20), 5, 1, 2),
    "MaxPool, 13x13 by 1": pooling("MaxPool", (1, 512, 19, 19), 13, 1, 6),
    "MaxPool, 1-D": pooling("MaxPool", (1, 64, 16000), 3, 3),
    "MaxPool, 3-D": pooling("MaxPool", (1, 32, 16, 56, 56), 2, 2),
    "MaxPool, 3-D, padded": pooling("MaxPool", (1, 32, 16, 56, 56), 3, 2, 1),
    "AveragePool, 2x2 by 2": pooling("AveragePool", (1, 128, 56, 56), 2, 2),
    "AveragePool, 3x3 by 1": pooling("AveragePool", (1, 192, 35, 35), 3, 1, 1),
    "AveragePool, 3x3 of 8x8": pooling("AveragePool", (1, 1280, 8, 8), 3, 1, 1),
    "AveragePool, 3x3 by 2": pooling("AveragePool", (1, 256, 28, 28), 3, 2, 1),
    "AveragePool, 7x7 of 7x7": pooling("AveragePool", (1, 2048, 7, 7), 7, 1),
    "AveragePool, 8x8 by 8": pooling("AveragePool", (1, 128, 64, 64), 8, 8),
    "AveragePool, 1-D": pooling("AveragePool", (1, 512, 1500), 2, 2),
    "AveragePool, 3-D": pooling("AveragePool", (1, 64, 8, 28, 28), 3, 1, 1),
    "LpPool, 3x3 by 2": pooling("LpPool", (1, 64, 56, 56), 3, 2, 1),
    "GlobalAveragePool, 7x7": Case("GlobalAveragePool", [(1, 2048, 7, 7)], {}),
    "GlobalAveragePool, 56x56": Case("GlobalAveragePool", [(1, 96, 56, 56)], {}),
    "GlobalMaxPool, 7x7": Case("GlobalMaxPool", [(1, 2048, 7, 7)], {}),
    "GlobalMaxPool, 1-D": Case("GlobalMaxPool", [(8, 1024, 1024)], {}),
    "GlobalLpPool, 14x14": Case("GlobalLpPool", [(1, 512, 14, 14)], {}),
    "GridSample, features": warping((1, 32, 64, 64), (64, 64)),
    "GridSample, an image": warping((1, 3, 256, 256), (256, 256)),
    "GridSample, an image by a flow": following_flow((1, 3, 360, 640)),
    "GridSample, an image's border": warping((1, 3, 256, 256), (256, 256), padding_mode="border"),
    "GridSample, key points": warping((1, 256, 60, 80), (1, 500)),
    "GridSample, deformable attention": warping((8, 32, 40, 40), (300, 4)),
    "GridSample, correlations": warping((1024, 1, 32, 32), (9, 9), align_corners=1),
    "GridSample, nearest": warping((1, 32, 64, 64), (64, 64), mode="nearest"),
    "GridSample, cubic": warping((1, 16, 64, 64), (64, 64), mode="cubic"),
    "GridSample, 3-D": warping((1, 8, 16, 32, 32), (16, 32, 32)),
    "RoiAlign, 7x7": aligning((1, 256, 50, 50), 100, 7, 2),
    "RoiAlign, 14x14": aligning((1, 256, 100, 100), 20, 14, 2),
    "RoiAlign, adaptive": aligning((1, 256, 50, 50), 100, 7, 0),
    "RoiAlign, few regions": aligning((1, 256, 200, 200), 4, 7, 2),
    "RoiAlign, few channels": aligning((1, 3, 256, 256), 16, 64, 1),
    "RoiAlign, max": aligning((1, 64, 50, 50), 100, 7, 2, "max"),
    "NonZero, a sparse mask": finding((512, 512), 0.01),
    "NonZero, a dense mask": finding((1, 256, 256), 0.5),
    "NonZero, scores": finding((8400, 80), 0.002, np.float32),
    "NonZero, tokens": finding((8, 512), 0.8, np.int64),
    "CumSum, rows": summing((64, 4096), 1),
    "CumSum, columns": summing((1, 512, 512), 1),
    "CumSum, one line": summing((200_000,), 0),
    "CumSum, harmonics": summing((1, 48000, 9), 1),
    "CumSum, tokens": summing((16, 512), 1, np.int64),
    "CumSum, reversed": summing((64, 4096), 1, reverse=1, exclusive=1),
    "STFT, 400": Case("STFT", [(1, 160000, 1), np.array(160), (400,)], {}),
    "STFT, 512": Case("STFT", [(1, 160000, 1), np.array(160), (512,)], {}),
    "DFT, one of 4096": Case("DFT", [(1, 4096, 2)], {}),
    "Einsum": Case("Einsum", [(8, 196, 12, 64)] * 2, {"equation": "bqhd,bkhd->bhqk"}, 2),
    "LRN": Case("LRN", [(1, 96, 55, 55)], {"size": 5}),
    "GroupNormalization": Case(
        "GroupNormalization", [(1, 320, 64, 64), (320,), (320,)], {"num_groups": 32}
    ),
}


def model_and_feeds(case: Case) -> tuple[bytes, dict[str, Any]]:
    random = np.random.default_rng(0)
    names = ["" if given is None else f"x{i}" for i, given in enumerate(case.inputs)]

    def array_of(given: Any) -> Any:
        if isinstance(given, tuple):
            return random.uniform(-1, 1, given).astype(np.float32)
        return given(random) if callable(given) else given

    arrays = {name: array_of(given) for name, given in zip(names, case.inputs, strict=True) if name}
    feeds = {name: arrays.pop(name) for name in names[: case.fed]}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(case.op, names, ["y"], **case.attributes)],
        case.op,
        [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feeds.items()
        ],
        [onnx.helper.make_empty_tensor_value_info("y")],
        [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 21)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model.SerializeToString(), feeds


def milliseconds(session: ort.InferenceSession, feeds: dict[str, Any]) -> float:
    start = time.thread_time()
    session.run(None, feeds)
    return (time.thread_time() - start) * 1000


def compare(name: str) -> str:
    model, feeds = model_and_feeds(CASES[name])
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    theirs = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    ours = strobe.session(model, "cpu", sess_options=options, strict=True)
    (got,), (want,) = ours.run(None, feeds), theirs.run(None, feeds)
    error = np.abs(got - want).max() / np.abs(want).max()
    turns = [[milliseconds(engine, feeds) for engine in (theirs, ours)] for _ in range(ROUNDS)]
    their_ms, our_ms = np.median(turns, axis=0)
    return f"| {name} | {their_ms:.3f} | {our_ms:.3f} | {their_ms / our_ms:.2f} | {error:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench operators", description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="run only the cases with this word")
    word = parser.parse_args().word
    print(f"ONNX Runtime {ort.__version__}, processor time of one thread\n")
    print("| Operator | ORT ms | Strobe ms | Speed ratio | Error |\n" + "|---" * 5 + "|")
    for name in CASES:
        if word in name:
            print(compare(name), flush=True)


if __name__ == "__main__":
    main()
