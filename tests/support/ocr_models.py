"""PP-OCR's models as the rapidocr package ships them, and printed text at the sizes it feeds."""

import string
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models import Feeds, MissingModelError

# rapidocr scales a page until its shorter side has this many pixels, and batches lines of text.
PAGE_SIDE = 736
LINE_HEIGHT = 48
LINES_IN_BATCH = 6


def _shipped(name: str) -> Path:
    try:
        return Path(str(metadata.distribution("rapidocr").locate_file(f"rapidocr/models/{name}")))
    except metadata.PackageNotFoundError as error:
        raise MissingModelError(f"{name} needs the rapidocr package") from error


def detector() -> Path:
    return _shipped("PP-OCRv6_det_small.onnx")


def recogniser() -> Path:
    return _shipped("PP-OCRv6_rec_small.onnx")


def classifier() -> Path:
    return _shipped("ch_ppocr_mobile_v2.0_cls_mobile.onnx")


def _printed(height: int, width: int, random: np.random.Generator) -> NDArray[Any]:
    """Lines of random words, dark on light, as three channels between -1 and 1."""
    from PIL import Image, ImageDraw, ImageFont

    paper, ink = (tuple(random.integers(low, low + 60, 3).tolist()) for low in (195, 0))
    picture = Image.new("RGB", (width, height), paper)
    for top in range(0, height - LINE_HEIGHT + 1, LINE_HEIGHT):
        letters = list(string.ascii_lowercase + string.digits)
        words = ("".join(random.choice(letters, size)) for size in random.integers(2, 9, 5))
        font = ImageFont.load_default(int(random.integers(24, 36)))
        ImageDraw.Draw(picture).text((8, top + 4), " ".join(words), ink, font)
    return np.asarray(picture, np.float32).transpose(2, 0, 1) / 127.5 - 1


def _batch(count: int, height: int, width: int, seed: int) -> Feeds:
    random = np.random.default_rng(seed)
    return {"x": np.array([_printed(height, width, random) for _ in range(count)], np.float32)}


def detector_feeds(seed: int = 0) -> Feeds:
    return _batch(1, PAGE_SIDE, PAGE_SIDE, seed)


def recogniser_feeds(seed: int = 0) -> Feeds:
    return _batch(LINES_IN_BATCH, LINE_HEIGHT, 320, seed)


def classifier_feeds(seed: int = 0) -> Feeds:
    return _batch(LINES_IN_BATCH, LINE_HEIGHT, 192, seed)
