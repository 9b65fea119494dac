"""The benchmark's suites: which models run, at what precision, and against which peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import ocr_models
from benchmark_models import BENCHMARK
from checked_models import SMALL
from exports import EXPORTS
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
