"""The benchmark's suites: which models run, at what precision, and against which peers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ocr_models
from benchmark_models import BENCHMARK
from checked_models import SMALL
from model_variants import quantised, with_qdq
from models import Case, Feeds, image, minilm, minilm_feeds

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


def _in_float32(*names: str) -> dict[str, Case]:
    return {name: _FLOAT32[name] for name in names}


SUITES = {
    "float32": Suite(BENCHMARK, ("ort", "openvino")),
    "int8": Suite(_INT8, ("ort",), lossy=True),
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
}
