"""Exports a seeded model with optimum: `python export_optimum.py NAME SIZE FOLDER`.

SIZE is `wide`, for the published width, or `small`. Each model is also written with the suffixes
_optimised, _float16 and _optimised_float16. exports.py runs this.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import diffusers  # type: ignore[import-not-found]
import onnx
import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import FusionOptions, optimize_model
from optimum.exporters.onnx import onnx_export_from_model  # type: ignore[import-not-found]

from export_references import Tensors, save_runs, seeded, tokens

_CACHES = ("decoder.key", "decoder.value", "encoder.key", "encoder.value")


def _save_in_halves(model: Any, file: Path) -> None:
    model.convert_float_to_float16(keep_io_types=False)
    model.save_model_to_file(str(file.with_stem(f"{file.stem}_float16")))


def _fused(file: Path, packs: bool) -> Any:
    """As ORT's script for Stable Diffusion does it, which packs Q, K and V only in float16."""
    kind = file.stem.partition("_")[0]
    options = FusionOptions(kind)
    options.enable_packed_qkv = options.enable_packed_kv = packs
    return optimize_model(str(file), kind, opt_level=0, optimization_options=options)


def _decoder_run(model: Any, ids: Any, sound: Any, past: Any) -> tuple[Tensors, Any]:
    """The merged decoder's feeds, and PyTorch's result. With no `past`, the caches are empty."""
    heads = model.config.decoder_attention_heads
    empty = torch.zeros(len(ids), heads, 0, model.config.d_model // heads)
    feeds = {
        "input_ids": ids,
        "encoder_hidden_states": sound,
        "use_cache_branch": torch.tensor([bool(past)]),
    }
    for layer in range(model.config.decoder_layers):
        for at, kind in enumerate(_CACHES):
            feeds[f"past_key_values.{layer}.{kind}"] = past[layer][at] if past else empty
    result = model(decoder_input_ids=ids, encoder_outputs=(sound,), past_key_values=past)
    return feeds, result


def whisper(wide: bool, folder: Path) -> None:
    """Two layers of Whisper-small."""
    width, heads, frames, words = (768, 12, 1500, 51865) if wide else (32, 2, 20, 256)
    sizes = {"layers": 2, "attention_heads": heads, "ffn_dim": 4 * width}
    config = transformers.WhisperConfig(
        d_model=width,
        vocab_size=words,
        max_source_positions=frames,
        pad_token_id=0,
        begin_suppress_tokens=None,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
    )
    model = seeded(transformers.WhisperForConditionalGeneration(config))
    encoder_runs, decoder_runs = [], []
    for batch, prompt in ((1, 32 if wide else 4), (2, 3)):
        features = torch.randn(batch, 80, 2 * frames)
        sound = model.get_encoder()(features)[0]
        encoder_runs.append(({"input_features": features}, [sound]))
        first_feeds, first = _decoder_run(model, tokens(batch, prompt), sound, None)
        feeds, result = _decoder_run(model, tokens(batch, 1), sound, first.past_key_values)
        decoder_runs += [
            (feeds, [result.logits, *result.past_key_values[0][:2]]),
            (first_feeds, [first.logits, *first.past_key_values[0]]),
        ]
    save_runs(folder / "whisper_encoder.runs", encoder_runs)
    save_runs(folder / "whisper_decoder.runs", decoder_runs)
    # O2 is ORT's transformer optimiser with no approximations. It runs before the merging.
    for suffix, level in (("", None), ("_optimised", "O2")):
        with tempfile.TemporaryDirectory(dir=folder) as made:
            onnx_export_from_model(
                model,
                made,
                task="automatic-speech-recognition-with-past",
                optimize=level,
                do_validation=False,
                nb_max_frames=2 * frames,
            )
            for part, file in (("encoder", "encoder_model"), ("decoder", "decoder_model_merged")):
                kept = Path(made, f"{file}.onnx").rename(folder / f"whisper_{part}{suffix}.onnx")
                _save_in_halves(OnnxModel(onnx.load(kept)), kept)


def stable_diffusion(wide: bool, folder: Path) -> None:
    """Version 1.5 for 256 pixels: its whole VAE, and its UNet's two outer levels."""
    width, text, groups, side = (320, 768, 32, 32) if wide else (16, 24, 4, 8)
    unet = diffusers.UNet2DConditionModel(
        sample_size=side,
        block_out_channels=(width, 2 * width),
        layers_per_block=2 if wide else 1,
        down_block_types=("CrossAttnDownBlock2D",) * 2,
        up_block_types=("CrossAttnUpBlock2D",) * 2,
        cross_attention_dim=text,
        attention_head_dim=8 if wide else 2,
        norm_num_groups=groups,
    )
    levels = (128, 256, 512, 512) if wide else (8, 16)
    vae = diffusers.AutoencoderKL(
        block_out_channels=levels,
        layers_per_block=2 if wide else 1,
        down_block_types=("DownEncoderBlock2D",) * len(levels),
        up_block_types=("UpDecoderBlock2D",) * len(levels),
        norm_num_groups=groups,
    )
    unet, vae, scale = seeded(unet), seeded(vae), 2 ** (len(levels) - 1)
    runs: dict[str, list[tuple[Tensors, list[Any]]]] = {}
    for batch, height, length in ((1, side, side), (2, 4, 6)):
        latent = torch.randn(batch, 4, height, length)
        picture = torch.randn(batch, 3, height * scale, length * scale)
        noisy = {
            "sample": latent,
            "timestep": torch.tensor(37.0),
            "encoder_hidden_states": torch.randn(batch, 77 if wide else 5, text),
        }
        for name, feeds, output in (
            ("unet", noisy, unet(**noisy).sample),
            ("vae_decoder", {"latent_sample": latent}, vae.decode(latent).sample),
            ("vae_encoder", {"sample": picture}, vae.encode(picture).latent_dist.parameters),
        ):
            runs.setdefault(name, []).append((feeds, [output]))
    # optimum exports only whole pipelines.
    unused = transformers.CLIPTextConfig(vocab_size=256, hidden_size=text, num_hidden_layers=1)
    encoder, scheduler = transformers.CLIPTextModel(unused), diffusers.PNDMScheduler()
    pipeline = diffusers.StableDiffusionPipeline(
        vae, encoder, None, unet, scheduler, None, None, requires_safety_checker=False
    )
    onnx_export_from_model(
        pipeline, folder, task="text-to-image", do_validation=False, height=16, width=16
    )
    for name, each in runs.items():
        save_runs(folder / f"{name}.runs", each)
        plain = (folder / name / "model.onnx").rename(folder / f"{name}.onnx")
        optimised = folder / f"{name}_optimised.onnx"
        _save_in_halves(OnnxModel(onnx.load(plain)), plain)
        _fused(plain, packs=False).save_model_to_file(str(optimised))
        _save_in_halves(_fused(plain, packs=True), optimised)


if __name__ == "__main__":
    torch.manual_seed(0)
    source = {"whisper": whisper, "stable_diffusion": stable_diffusion}[sys.argv[1]]
    source(sys.argv[2] == "wide", Path(sys.argv[3]))
