"""The benchmark's suites: which models run, at what precision, and against which peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import narrow_models
import ocr_models
import speech_models
from benchmark_models import BENCHMARK
from checked_models import SMALL
from exports import EXPORTS
from model_variants import quantised, with_qdq
from models import Case, Feeds, image, minilm, minilm_feeds
from segments import in_segments

# No timed input has one of these seeds.
CALIBRATION_SEEDS = range(1, 5)


@dataclass(frozen=True)
class Suite:
    cases: dict[str, Case]
    # Start-up and memory are given over the first one's.
    peers: tuple[str, ...]
    # Strobe's option of that name. OpenVINO is given the matching hint.
    precision: str = "exact"
    # Whether the models, or the engines, round to fewer bits than float32 has.
    lossy: bool = False
    # For a model that the peers cannot run, the case whose model they run instead.
    stand_ins: dict[str, str] = field(default_factory=dict)


def _qdq(name: str, model: Callable[[], Path], feeds: Callable[[int], Feeds]) -> Case:
    return Case(lambda: with_qdq(model(), name, map(feeds, CALIBRATION_SEEDS)), lambda: feeds(0))


def _noise_like(case: Case) -> Callable[[int], Feeds]:
    def feeds(seed: int) -> Feeds:
        ((name, value),) = case.feeds().items()
        return image(name, *value.shape, seed=seed)

    return feeds


def _dynamic_minilm(batch: int) -> Case:
    return Case(
        lambda: quantised(minilm(), "minilm", full_range=True), lambda: minilm_feeds(batch, 128)
    )


_FLOAT32 = BENCHMARK | {
    "ocr_detector": Case(ocr_models.detector, ocr_models.detector_feeds),
    "ocr_recogniser": Case(ocr_models.recogniser, ocr_models.recogniser_feeds),
    "ocr_classifier": Case(ocr_models.classifier, ocr_models.classifier_feeds),
}

_INT8 = {
    "minilm": _dynamic_minilm(1),
    "minilm_batch16": _dynamic_minilm(16),
    **{
        name: _qdq(name, BENCHMARK[name].model, _noise_like(BENCHMARK[name]))
        for name in ("ultraface", "resnet50")
    },
    "ocr_detector": _qdq("ocr_detector", ocr_models.detector, ocr_models.detector_feeds),
    "ocr_recogniser": _qdq("ocr_recogniser", ocr_models.recogniser, ocr_models.recogniser_feeds),
    "mobilenet": Case(SMALL["mobilenet_qdq"].model, lambda: SMALL["mobilenet_qdq"].runs()[0]),
}


def _chaotic(name: str, model: Callable[[], Path], feeds: Callable[[], Feeds]) -> Case:
    return Case(model, feeds, in_segments(name, model, feeds))


def _at_two_lengths(name: str, model: Callable[[], Path], rounds: bool = False) -> dict[str, Case]:
    """MiniLM with so few tokens that reading the weights is all, and with its usual number."""
    feeds = {f"{name}_2": lambda: minilm_feeds(1, 2), name: lambda: minilm_feeds(1, 128)}
    return {
        key: _chaotic(f"minilm_{name}", model, each) if rounds else Case(model, each)
        for key, each in feeds.items()
    }


_NARROW = {
    **_at_two_lengths("fp8", narrow_models.minilm_fp8, rounds=True),
    **_at_two_lengths("fp4", narrow_models.minilm_fp4),
    **_at_two_lengths("int4", narrow_models.minilm_int4, rounds=True),
    **_at_two_lengths("int4_blocks", narrow_models.minilm_int4_blocks),
    "lstm": Case(narrow_models.quantised_lstm, lambda: narrow_models.lstm_feeds(128, 1)),
    "lstm_batch16": Case(narrow_models.quantised_lstm, lambda: narrow_models.lstm_feeds(128, 16)),
}

_SPEECH = {
    "piper": Case(
        speech_models.piper,
        lambda: speech_models.piper_feeds(30),
        Case(speech_models.piper_with_fixed_noise, lambda: speech_models.piper_feeds(30)),
    ),
    "kokoro_int8": _chaotic(
        "kokoro_int8", speech_models.kokoro, lambda: speech_models.kokoro_feeds(20)
    ),
}


def _in_float32(*names: str) -> dict[str, Case]:
    return {name: _FLOAT32[name] for name in names}


def _exported(name: str, run: int = 0) -> Case:
    return Case(lambda: EXPORTS[name].model("wide"), lambda: EXPORTS[name].feeds("wide", run))


def _exports(in_halves: bool) -> Suite:
    cases, stand_ins = {}, {}
    for name, export in EXPORTS.items():
        if export.in_halves != in_halves:
            continue
        cases[name] = _exported(name)
        if export.part in ("qwen3", "whisper_decoder"):
            cases[f"{name}_prompt"] = _exported(name, 1)
        if export.source == "stable_diffusion" and "_optimised" in name:
            stand_ins[name] = name.replace("_optimised", "")
    return Suite(cases, ("ort",), lossy=in_halves, stand_ins=stand_ins)


SUITES = {
    "float32": Suite(BENCHMARK, ("ort", "openvino")),
    "int8": Suite(_INT8, ("ort",), lossy=True),
    "narrow": Suite(_NARROW, ("ort",), lossy=True),
    "speech": Suite(_SPEECH, ("ort",), lossy=True),
    "bf16": Suite(
        _in_float32(
            "minilm",
            "vit",
            "whisper_encoder",
            "resnet50",
            "mobilenet",
            "ocr_detector",
            "ocr_recogniser",
        ),
        ("openvino",),
        precision="bf16",
        lossy=True,
    ),
    "mobile": Suite(
        _in_float32("mobilenet", "ultraface", "ocr_detector", "ocr_recogniser", "ocr_classifier"),
        ("openvino",),
    ),
    "exports": _exports(in_halves=False),
    "exports_float16": _exports(in_halves=True),
}
