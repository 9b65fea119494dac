"""Exports a seeded model with PyTorch's dynamo: `python export_dynamo.py NAME SIZE FOLDER`.

SIZE is `wide`, for two layers at the published width, or `small`. exports.py runs this.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diffusers  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]

from export_references import Tensors, save_runs, seeded, tokens

# The newest that the exporter's version converter reaches.
OPSET = 25


@dataclass
class Source:
    model: Any
    # Gives the outputs, from the model and the inputs by name.
    forward: Callable[..., Any]
    # The last is traced, so its variable extents are above 1.
    runs: list[Tensors]
    # The variable axes of each input.
    axes: dict[str, tuple[int, ...]]


def _padding(batch: int, length: int) -> Any:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -3:] = 0
    return mask


def _encoder(model: Any, wide: bool) -> Source:
    runs = [
        {"input_ids": tokens(*shape), "attention_mask": _padding(*shape)}
        for shape in ((1, 256 if wide else 16), (2, 21))
    ]
    axes = dict.fromkeys(runs[0], (0, 1))
    return Source(model, lambda model, **x: model(**x).last_hidden_state, runs, axes)


def bert(wide: bool) -> Source:
    """BERT-base."""
    small = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(num_hidden_layers=2, **({} if wide else small))
    return _encoder(transformers.BertModel(config), wide)


def modernbert(wide: bool) -> Source:
    """ModernBERT-base: a global layer and one with a sliding window."""
    small = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
    sizes = {} if wide else small | {"local_attention": 8}
    config = transformers.ModernBertConfig(num_hidden_layers=2, **sizes)
    return _encoder(transformers.ModernBertModel(config), wide)


def qwen3(wide: bool) -> Source:
    """Qwen3-0.6B with a growing cache: a token, then a prompt after some tokens."""
    width, heads, shared, size, words = (1024, 16, 8, 128, 151936) if wide else (32, 4, 2, 16, 256)
    config = transformers.Qwen3Config(
        num_hidden_layers=2,
        hidden_size=width,
        intermediate_size=3 * width,
        num_attention_heads=heads,
        num_key_value_heads=shared,
        head_dim=size,
        vocab_size=words,
        tie_word_embeddings=True,
    )
    names = [f"past_{kind}_{layer}" for layer in range(2) for kind in ("key", "value")]

    def forward(model: Any, input_ids: Any, attention_mask: Any, **past: Any) -> Any:
        cache = transformers.DynamicCache(config=config)
        for layer in range(2):
            cache.update(past[f"past_key_{layer}"], past[f"past_value_{layer}"], layer)
        result = model(input_ids, attention_mask, past_key_values=cache, logits_to_keep=1)
        return result.logits, *(t for each in cache.layers for t in (each.keys, each.values))

    def run(batch: int, length: int, past: int) -> Tensors:
        mask = _padding(batch, past + length).flip(1)
        caches = {name: torch.randn(batch, shared, past, size) for name in names}
        return {"input_ids": tokens(batch, length), "attention_mask": mask, **caches}

    runs = [run(1, 1, 256 if wide else 9), run(1, 128 if wide else 7, 3), run(2, 5, 6)]
    axes = {"input_ids": (0, 1), "attention_mask": (0, 1)} | dict.fromkeys(names, (0, 2))
    return Source(transformers.Qwen3ForCausalLM(config), forward, runs, axes)


def rt_detr(wide: bool) -> Source:
    """RT-DETRv2 on ResNet-18."""
    stages, width = ([64, 128, 256, 512], 256) if wide else ([8, 8, 16, 16], 32)
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=stages[0],
        hidden_sizes=stages,
        depths=[2 if wide else 1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = transformers.RTDetrV2Config(
        backbone_config=backbone,
        encoder_in_channels=stages[1:],
        encoder_hidden_dim=width,
        encoder_ffn_dim=4 * width,
        hidden_expansion=0.5,
        d_model=width,
        decoder_in_channels=[width] * 3,
        decoder_ffn_dim=4 * width,
        decoder_layers=2,
        num_queries=300 if wide else 10,
        num_labels=80,
        freeze_backbone_batch_norms=False,
    )
    model = transformers.RTDetrV2ForObjectDetection(config)
    side = 640 if wide else 64
    # As initialised, the image would fade away, and the best queries would be near ties.
    for layer in model.eval().modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
    with torch.no_grad():
        model(torch.randn(2, 3, side, side))

    def forward(model: Any, **inputs: Any) -> Any:
        """The best box of each class. The order of the queries turns on near ties."""
        result = model(**inputs)
        scores, best = result.logits.max(1)
        return scores, result.pred_boxes.gather(1, best[..., None].expand(-1, -1, 4))

    runs = [{"pixel_values": torch.randn(batch, 3, side, side)} for batch in (1, 2)]
    return Source(model, forward, runs, {"pixel_values": (0,)})


def _denoised(model: Any, **inputs: Any) -> Any:
    return model(**inputs).sample


def dit(wide: bool) -> Source:
    """DiT-XL/2 for 256 pixels."""
    small = {"num_attention_heads": 2, "attention_head_dim": 16, "sample_size": 8}
    model = diffusers.DiTTransformer2DModel(num_layers=2, out_channels=8, **({} if wide else small))
    side = model.config.sample_size
    runs = [
        {
            "hidden_states": torch.randn(batch, 4, side, side),
            "timestep": tokens(1, batch)[0],
            "class_labels": tokens(1, batch)[0],
        }
        for batch in (1, 2)
    ]
    return Source(model, _denoised, runs, dict.fromkeys(runs[0], (0,)))


def sd3(wide: bool) -> Source:
    """Stable Diffusion 3.5 Medium's joint transformer, for 256 pixels."""
    heads, size, text, pooled, side = (24, 64, 4096, 2048, 32) if wide else (2, 16, 24, 16, 8)
    model = diffusers.SD3Transformer2DModel(
        num_layers=2,
        num_attention_heads=heads,
        attention_head_dim=size,
        caption_projection_dim=heads * size,
        joint_attention_dim=text,
        pooled_projection_dim=pooled,
        qk_norm="rms_norm",
        dual_attention_layers=(0,),
    )
    runs = [
        {
            "hidden_states": torch.randn(batch, 16, side, side),
            "encoder_hidden_states": torch.randn(batch, length, text),
            "pooled_projections": torch.randn(batch, pooled),
            "timestep": torch.rand(batch) * 100,
        }
        for batch, length in ((1, 154 if wide else 7), (2, 5))
    ]
    axes = dict.fromkeys(runs[0], (0,)) | {"encoder_hidden_states": (0, 1)}
    return Source(model, _denoised, runs, axes)


SOURCES = {each.__name__: each for each in (bert, modernbert, qwen3, rt_detr, dit, sd3)}


class Traced(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.model, self.call, self.names = seeded(source.model), source.forward, [*source.runs[0]]

    def forward(self, *inputs: Any) -> Any:
        result = self.call(self.model, **dict(zip(self.names, inputs, strict=True)))
        return result if isinstance(result, tuple) else (result,)


def export(name: str, size: str, folder: str) -> None:
    # The exporter cannot translate the assertions in RT-DETR.
    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"
    torch.manual_seed(0)
    source = SOURCES[name](size == "wide")
    traced = Traced(source).eval()
    results = [(feeds, traced(*feeds.values())) for feeds in source.runs]
    save_runs(Path(folder, f"{name}.runs"), results)
    variable = [dict.fromkeys(source.axes[key], torch.export.Dim.DYNAMIC) for key in traced.names]
    torch.onnx.export(
        traced,
        tuple(source.runs[-1].values()),
        Path(folder, f"{name}.onnx"),
        input_names=traced.names,
        dynamic_shapes=(tuple(variable),),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
