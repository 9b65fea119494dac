"""The real models whose results are compared with ORT's, and realistic inputs for them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from model_variants import (
    exported,
    fused_bert,
    optimised,
    quantised,
    with_unsigned_weights,
)
from models import CASES, Feeds, error_of, from_data, from_hub, image, minilm, minilm_feeds
from narrow_models import lstm_feeds, minilm_fp4, minilm_int4, quantised_lstm
from segments import in_segments
from speech_models import kokoro, kokoro_feeds, piper_feeds, piper_with_fixed_noise


@dataclass(frozen=True)
class Check:
    model: Callable[[], Path]
    # The inputs of successive Runs of one session. The first is the cheapest.
    runs: Callable[[], list[Feeds]]
    # For each input that holds state, the position of the output that gives its next value.
    state: dict[str, int] = field(default_factory=dict)
    # As a share of each output's range.
    tolerance: float = 1e-4


def errors(
    check: Check, ours: ort.InferenceSession, theirs: ort.InferenceSession
) -> Iterator[float]:
    """The error of each Run in turn. Each session carries its own state forward."""
    states: tuple[Feeds, Feeds] = ({}, {})
    for feeds in check.runs():
        results = [
            session.run(None, state | feeds)
            for session, state in zip((ours, theirs), states, strict=True)
        ]
        for outputs, state in zip(results, states, strict=True):
            state.update({name: outputs[position] for name, position in check.state.items()})
        yield error_of(*results)


def _zeros(*shape: int) -> NDArray[Any]:
    return np.zeros(shape, np.float32)


def _voice(samples: int, rate: int = 16000) -> NDArray[Any]:
    """A vowel of rising pitch, with a little noise."""
    time = np.arange(samples) / rate
    harmonics = np.arange(1, 25)[:, None]
    formants = sum(1 / (1 + ((120 * harmonics - f) / 130) ** 2) for f in (700, 1200, 2600))
    wave = (formants * np.sin(2 * np.pi * harmonics * 120 * time * (1 + time))).sum(0) / 10
    noisy: NDArray[Any] = wave + np.random.default_rng(0).normal(0, 0.003, samples)
    return noisy.astype(np.float32)


def _silero_runs() -> list[Feeds]:
    """Four chunks of a stream, then a batch at the other rate, which takes the other branch."""
    runs: list[Feeds] = [
        {"input": chunk[None], "sr": np.array(16000)} for chunk in _voice(4 * 576).reshape(4, -1)
    ]
    runs[0]["state"] = _zeros(2, 1, 128)
    batch = _voice(3 * 288, 8000).reshape(3, -1)
    return [*runs, {"input": batch, "sr": np.array(8000), "state": _zeros(2, 3, 128)}]


def _gtcrn_runs() -> list[Feeds]:
    spectra = np.fft.rfft(_voice(4 * 512).reshape(4, -1) * np.hanning(512)).astype(np.complex64)
    runs: list[Feeds] = [{"mix": each.view(np.float32).reshape(1, 257, 1, 2)} for each in spectra]
    runs[0] |= {
        "conv_cache": _zeros(2, 1, 16, 16, 33),
        "tra_cache": _zeros(2, 3, 1, 1, 16),
        "inter_cache": _zeros(2, 1, 33, 16),
    }
    return runs


def _keypoints(count: int, seen_again: int) -> Feeds:
    """Points with unit descriptors, and some of them again after the camera has moved."""
    random = np.random.default_rng(count)
    points, descriptors = random.uniform(-0.8, 0.8, (count, 2)), random.normal(size=(count, 64))
    again = random.permutation(count)[:seen_again]
    views = [descriptors, descriptors[again] + random.normal(0, 0.3, (seen_again, 64))]
    unit = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in views]
    feeds = {
        "kpts0": points,
        "kpts1": points[again] * 0.95 + 0.05,
        "desc0": unit[0],
        "desc1": unit[1],
    }
    return {name: value[None].astype(np.float32) for name, value in feeds.items()}


def _picture(name: str, batch: int, side: int) -> Feeds:
    """Smooth shapes, which keep a quantised network inside the ranges it was calibrated for."""
    rows, columns = np.mgrid[:side, :side] / side
    waves = np.random.default_rng(batch).uniform(2, 15, (2, batch, 3, 1, 1))
    return {name: (np.sin(waves[0] * rows) + np.cos(waves[1] * rows * columns)).astype(np.float32)}


def _sentences() -> list[Feeds]:
    return [minilm_feeds(1, 16), minilm_feeds(3, 21), minilm_feeds(1, 128)]


def _translation(batch: int, length: int, answer: int) -> Feeds:
    tokens = minilm_feeds(batch, length)
    return {
        "input_ids": tokens["input_ids"],
        "attention_mask": tokens["attention_mask"],
        "decoder_input_ids": minilm_feeds(batch, answer)["input_ids"],
    }


def _transcription(answer: int) -> Feeds:
    start = [50258, 50259, 50359, 50363, 400, 370, 452, 7177, 6280]
    features = image("input_features", 1, 80, 3000)["input_features"] / 3
    return {"input_features": features, "decoder_input_ids": np.array([start[:answer]])}


def _mobilenet() -> Path:
    return from_data("mobilenet_qdq.onnx")


def _mobilenet_runs() -> list[Feeds]:
    return [_picture("image", 1, 244), _picture("image", 2, 244)]


def _quantised_minilm() -> Path:
    return from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


# A float that differs in its last bit can round to the next of 256 steps, and later layers spread
# that. ORT differs from itself by as much between its optimisation levels.
_QUANTISED = 5e-2

# Those cheap enough for the tests.
SMALL = {
    "silero_vad": Check(lambda: from_data("silero_vad.onnx"), _silero_runs, {"state": 1}),
    "gtcrn": Check(
        lambda: from_data("gtcrn_stream.onnx"),
        _gtcrn_runs,
        {"conv_cache": 1, "tra_cache": 2, "inter_cache": 3},
    ),
    "lighterglue": Check(
        lambda: from_data("lighterglue_l3.onnx"),
        lambda: [_keypoints(48, 40), _keypoints(100, 64), _keypoints(256, 256)],
        # ORT differs from itself by 1e-4 between its optimisation levels.
        tolerance=5e-4,
    ),
    "mobilenet_qdq": Check(_mobilenet, _mobilenet_runs, tolerance=_QUANTISED),
    "mobilenet_qlinear": Check(
        lambda: with_unsigned_weights(optimised(_mobilenet(), "mobilenet"), "mobilenet"),
        _mobilenet_runs,
        tolerance=_QUANTISED,
    ),
    "ultraface_optimised": Check(
        lambda: optimised(CASES["ultraface"].model(), "ultraface"),
        lambda: [CASES["ultraface"].feeds()],
    ),
    "minilm_optimised": Check(lambda: optimised(minilm(), "minilm"), _sentences),
    "minilm_quantised": Check(_quantised_minilm, _sentences, tolerance=_QUANTISED),
}


def _as_check(name: str) -> Check:
    return Check(CASES[name].model, lambda: [CASES[name].feeds()])


def _in_segments(
    name: str, model: Callable[[], Path], feeds: Callable[[], Feeds], tolerance: float = 1e-4
) -> Check:
    case = in_segments(name, model, feeds)
    return Check(case.model, lambda: [case.feeds()], tolerance=tolerance)


CHECKS = {
    **{name: _as_check(name) for name in CASES},
    **SMALL,
    "minilm_fused": Check(lambda: fused_bert(minilm(), "minilm"), _sentences),
    "minilm_fused_quantised": Check(
        lambda: optimised(quantised(fused_bert(minilm(), "minilm"), "minilm-fused"), "minilm-int8"),
        _sentences,
        tolerance=_QUANTISED,
    ),
    "vit": Check(
        lambda: exported("vit"), lambda: [_picture("pixel_values", n, 224) for n in (1, 2)]
    ),
    "t5_small": Check(
        lambda: exported("t5_small"),
        lambda: [_translation(1, 4, 2), _translation(2, 9, 3), _translation(1, 40, 17)],
    ),
    "whisper_tiny": Check(
        lambda: exported("whisper_tiny"), lambda: [_transcription(4), _transcription(9)]
    ),
    "piper": Check(piper_with_fixed_noise, lambda: [piper_feeds(2), piper_feeds(6)]),
    "kokoro_int8": _in_segments("kokoro_int8", kokoro, lambda: kokoro_feeds(2), _QUANTISED),
    "minilm_int4": _in_segments("minilm_int4", minilm_int4, lambda: minilm_feeds(2, 9)),
    "minilm_fp4": Check(minilm_fp4, _sentences),
    "lstm_quantised": Check(
        quantised_lstm, lambda: [lstm_feeds(5, 1), lstm_feeds(40, 3)], tolerance=_QUANTISED
    ),
}
