"""Two published voices: Piper, which draws noise, and Kokoro in int8."""

from pathlib import Path

import numpy as np

from model_variants import with_fixed_noise
from models import Feeds, from_hub


def piper() -> Path:
    return from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def piper_with_fixed_noise() -> Path:
    return with_fixed_noise(piper(), "piper")


def piper_feeds(phonemes: int) -> Feeds:
    """Between the start and end marks, with the padding that Piper puts after each."""
    ids = np.random.default_rng(phonemes).integers(14, 39, phonemes)
    spoken = [1, 0, *(each for phoneme in ids for each in (phoneme, 0)), 2]
    return {
        "input": np.array([spoken]),
        "input_lengths": np.array([len(spoken)]),
        "scales": np.array([0.667, 1, 0.8], np.float32),
    }


def kokoro() -> Path:
    return from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")


def kokoro_feeds(phonemes: int) -> Feeds:
    """Letters between two pads, in a made-up voice."""
    random = np.random.default_rng(phonemes)
    return {
        "input_ids": np.array([[0, *random.integers(43, 69, phonemes), 0]]),
        "style": random.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
