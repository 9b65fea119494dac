"""Seeded models as today's exporters and ORT's transformer optimiser leave them.

Each comes `small`, and `wide`: at its published width, with two layers or more.
"""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_variants import EXPORTERS, NEW_EXPORTERS, run_exporter
from models import Feeds, cached

# For each script, its environment and what that holds. optimum needs Transformers 4, and ORT's
# fusion of a UNet's attention fails with NumPy 2.4.
_TOOLS = {
    "export_dynamo.py": NEW_EXPORTERS,
    "export_optimum.py": (
        "export-env",
        (
            *EXPORTERS,
            "optimum-onnx==0.1.0",
            "diffusers==0.35.2",
            "onnxruntime==1.32.0",
            "numpy<2.4",
        ),
    ),
}


@dataclass(frozen=True)
class Export:
    script: str
    # What the script is asked for, and which of the models that it then writes this is.
    source: str
    part: str
    suffix: str = ""

    @property
    def in_halves(self) -> bool:
        return self.suffix.endswith("_float16")

    def _folder(self, size: str) -> Path:
        def export(folder: Path) -> None:
            folder.mkdir()
            run_exporter(*_TOOLS[self.script], self.script, self.source, size, folder)

        return cached(f"{self.source}-{size}", export)

    def model(self, size: str) -> Path:
        return self._folder(size) / f"{self.part}{self.suffix}.onnx"

    def runs(self, size: str) -> list[tuple[Feeds, list[NDArray[Any]]]]:
        """Feeds, and the leading outputs that PyTorch gives for them in float32."""
        runs = pickle.loads((self._folder(size) / f"{self.part}.runs").read_bytes())
        kind = np.float16 if self.in_halves else np.float32
        return [
            ({k: v.astype(kind) if v.dtype.kind == "f" else v for k, v in feeds.items()}, outputs)
            for feeds, outputs in runs
        ]

    def feeds(self, size: str, run: int = 0) -> Feeds:
        return self.runs(size)[run][0]


_FROM_OPTIMUM = {
    "whisper": ("whisper_encoder", "whisper_decoder"),
    "stable_diffusion": ("unet", "vae_decoder", "vae_encoder"),
}

EXPORTS = {
    name: Export("export_dynamo.py", name, name)
    for name in ("bert", "modernbert", "qwen3", "rt_detr", "dit", "sd3")
} | {
    part + suffix: Export("export_optimum.py", source, part, suffix)
    for source, parts in _FROM_OPTIMUM.items()
    for part in parts
    for suffix in ("", "_optimised", "_float16", "_optimised_float16")
}
