"""Exports a Hugging Face model to ONNX: `python export_models.py NAME FILE`.

It needs PyTorch and Transformers, so model_variants.py runs it in an environment of its own.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]

# For each input, an example and the names of its variable axes.
Inputs = dict[str, tuple[Any, dict[int, str]]]

TOKENS = {0: "batch", 1: "tokens"}
ANSWER = {0: "batch", 1: "answer_tokens"}


def tokens(length: int) -> Any:
    return torch.ones(2, length, dtype=torch.int64)


def vit() -> tuple[Any, Inputs]:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return model, {"pixel_values": (torch.zeros(2, 3, 224, 224), {0: "batch"})}


def t5_small() -> tuple[Any, Inputs]:
    model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    model.config.use_cache = False
    return model, {
        "input_ids": (tokens(7), TOKENS),
        "attention_mask": (tokens(7), TOKENS),
        "decoder_input_ids": (tokens(5), ANSWER),
    }


def whisper_tiny() -> tuple[Any, Inputs]:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    model.config.use_cache = False
    return model, {
        "input_features": (torch.zeros(2, 80, 3000), {0: "batch"}),
        "decoder_input_ids": (tokens(5), ANSWER),
    }


def whisper_tiny_encoder() -> tuple[Any, Inputs]:
    model, inputs = whisper_tiny()
    return model.get_encoder(), {"input_features": inputs["input_features"]}


MODELS: dict[str, Callable[[], tuple[Any, Inputs]]] = {
    "vit": vit,
    "t5_small": t5_small,
    "whisper_tiny": whisper_tiny,
    "whisper_tiny_encoder": whisper_tiny_encoder,
}


class Logits(torch.nn.Module):  # type: ignore[misc]
    """The model as a function of positional inputs, which is what the exporter traces."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(name: str, file: str) -> None:
    model, inputs = MODELS[name]()
    with torch.no_grad():
        torch.onnx.export(
            Logits(model, list(inputs)).eval(),
            tuple(example for example, _ in inputs.values()),
            file,
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_axes={key: axes for key, (_, axes) in inputs.items()},
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    export(*sys.argv[1:])
