"""Seeded decoders from onnxruntime-genai's builder, which needs PyTorch and Transformers.

`python export_genai.py FOLDER small [NAME...]` makes every build of small models, as
FOLDER/NAME/BUILD/model.onnx. FOLDER/NAME/reference.npz has some tokens and PyTorch's logits.
`python export_genai.py FOLDER published NAME BUILD...` makes two layers of the published width.
"""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai  # type: ignore[import-not-found]
import safetensors.torch  # type: ignore[import-not-found]
import tokenizers  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]

sys.path.append(str(Path(onnxruntime_genai.__file__).with_name("models")))
import builder  # type: ignore[import-not-found]

TOKENS = 40
SMALL = {
    "vocab_size": 320,  # The builder takes any layer of this width for the last.
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 128,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0),
}
SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
HYBRID: dict[str, Any] = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
LONG_ROPE = {"type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}

# The class in Transformers, and what its configuration has beside SMALL.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", {}),
    "gemma2": ("Gemma2ForCausalLM", SLIDING | {"query_pre_attn_scalar": 32}),
    "gemma3": ("Gemma3ForCausalLM", SLIDING | {"query_pre_attn_scalar": 32}),
    "phi3": ("Phi3ForCausalLM", {"original_max_position_embeddings": 128}),
    "phi4": (
        "Phi3ForCausalLM",
        {"original_max_position_embeddings": 64, "rope_parameters": LONG_ROPE},
    ),
    "gpt_oss": ("GptOssForCausalLM", SLIDING | {"num_local_experts": 8, "num_experts_per_tok": 2}),
    "lfm2_moe": (
        "Lfm2MoeForCausalLM",
        EXPERTS | {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    ),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", HYBRID),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        HYBRID | EXPERTS | {"shared_expert_intermediate_size": 64},
    ),
}


def widths(hidden: int, inner: int, heads: int, shared: int, head: int) -> dict[str, Any]:
    names = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
    return dict(zip((*names, "head_dim"), (hidden, inner, heads, shared, head), strict=True))


# A published vocabulary would outweigh two layers many times over.
LONG = {"vocab_size": 8000, "max_position_embeddings": 4096}
WIDE_HYBRID = {
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "rope_parameters": HYBRID["rope_parameters"]
    | {"partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]},
}
# Llama 3.2 1B, Qwen3 0.6B, Gemma 3 1B, Phi-3 mini, gpt-oss 20B, LFM2 8B, and Qwen3.5 9B and 35B.
PUBLISHED = {
    "llama": widths(2048, 8192, 32, 8, 64),
    "qwen3": widths(1024, 3072, 16, 8, 128),
    "gemma3": widths(1152, 6912, 4, 1, 256) | {"sliding_window": 512, "query_pre_attn_scalar": 256},
    "phi3": widths(3072, 8192, 32, 32, 96) | {"original_max_position_embeddings": 4096},
    "gpt_oss": widths(2880, 2880, 64, 8, 64)
    | {"sliding_window": 128, "num_local_experts": 32, "num_experts_per_tok": 4},
    "lfm2_moe": widths(2048, 7168, 32, 8, 64)
    | {
        "num_experts": 32,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 1792,
        "num_dense_layers": 0,
    },
    "qwen3_5": widths(4096, 12288, 16, 4, 256) | WIDE_HYBRID,
    "qwen3_5_moe": widths(2048, 512, 16, 2, 256)
    | WIDE_HYBRID
    | {
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
}

# The precision, the provider, and the builder's extra options.
BUILDS: dict[str, tuple[str, ...]] = {
    f"{precision}_{provider}": (precision, provider)
    for precision in ("fp16", "int4")
    for provider in ("cpu", "cuda")
}
MORE_BUILDS: dict[str, dict[str, tuple[str, ...]]] = {
    "qwen3": {
        f"{scheme}_cache_{provider}": ("int4", provider, f"kv_cache_quant_scheme={scheme}")
        for scheme in ("int8_per_tensor", "int8_per_channel", "int4_per_channel", "fp8_per_tensor")
        for provider in ("cpu", "cuda")
    },
    "qwen3_5": {"delta_net_cuda": ("fp16", "cuda", "linear_attn_op=gated_delta_net")},
    "gpt_oss": {
        "int8_experts_cpu": ("int4", "cpu", "moe_quant_type=int8"),
        "int8_experts_cuda": ("int4", "cuda", "moe_quant_type=int8"),
    },
}


def seed_weights(model: Any) -> None:
    """Matrices have levels that both int4 and MXFP4 hold. Each block has the lowest, which sets its
    scale, so that the builder's quantiser loses nothing."""
    random = np.random.default_rng(0)
    for name, weight in model.named_parameters():
        if weight.ndim < 2 or "conv" in name.rsplit(".", 2)[-2] or name.endswith("bias"):
            values = weight.detach().numpy() + 0.2 * random.standard_normal(weight.shape)
        else:
            values = random.choice([-6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 6], weight.shape)
            values[np.indices(weight.shape).sum(0) % 16 == 0] = -8
            values = values / 64
        weight.data = torch.tensor(values, dtype=torch.float32)


def add_mxfp4_experts(model: Any, file: Path) -> None:
    """The builder quantises gpt-oss's experts only from the form in which they were published."""
    tensors = safetensors.torch.load_file(file)
    magnitudes = torch.tensor([0, 1, 2, 3, 4, 6, 8]) / 64

    def packed(expert: Any) -> Any:
        blocks = expert.T.unflatten(-1, (-1, 32)).float().contiguous()
        codes = torch.bucketize(blocks.abs(), magnitudes).byte() + 8 * (blocks < 0).byte()
        return codes[..., ::2] | codes[..., 1::2] << 4

    for name, weight in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            tensors[f"{name}_blocks"] = blocks = torch.stack(list(map(packed, weight.detach())))
            tensors[f"{name}_scales"] = torch.full(blocks.shape[:-1], 127 - 5, dtype=torch.uint8)
    safetensors.torch.save_file(tensors, file.with_suffix(".new"), {"format": "pt"})
    file.with_suffix(".new").replace(file)


def save_source(name: str, folder: Path, is_small: bool = True) -> None:
    kind, fields = MODELS[name]
    architecture = getattr(transformers, kind)
    fields = SMALL | fields | ({} if is_small else LONG | PUBLISHED[name])
    if kind.endswith("ConditionalGeneration"):
        fields = {"text_config": fields, "vision_config": VISION}
    torch.manual_seed(0)
    config = architecture.config_class(**fields, attn_implementation="eager")
    model = architecture._from_config(config, dtype=torch.float32 if is_small else torch.bfloat16)
    if is_small:
        seed_weights(model.eval())
    model.save_pretrained(folder / "source")
    if name == "gpt_oss":
        add_mxfp4_experts(model, folder / "source" / "model.safetensors")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0}, "<end>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.save_pretrained(folder / "source")
    if is_small:
        tokens = torch.randint(1, 256, (1, TOKENS))
        with torch.no_grad():
            np.savez(folder / "reference.npz", tokens=tokens, logits=model(tokens).logits)


def cache_scales(folder: Path, scheme: str) -> str:
    largest = {"int8": 127, "int4": 7, "fp8": 448}[scheme.partition("_")[0]]
    config = json.loads((folder / "source" / "config.json").read_text())
    channels = config["num_key_value_heads"] * config["head_dim"]
    scale = np.linspace(4, 5, channels if scheme.endswith("channel") else 1) / largest
    file = folder / "scales.json"
    layers = [scale.tolist()] * 2
    file.write_text(json.dumps({"scales": {"k_scales": layers, "v_scales": layers}}))
    return f"kv_cache_scale_file={file}"


def build(folder: Path, name: str, precision: str, provider: str, *options: str) -> None:
    extra = ["hf_token=false", "exclude_embeds=false", *options]
    extra += [cache_scales(folder, o.partition("=")[2]) for o in options if "kv_cache" in o]
    places = (None, str(folder / "source"), str(folder / name))
    common = (*places, precision, provider, str(folder / "cache"))
    parsed = builder.parse_extra_options(*common, extra)
    config = parsed["hf_details"]["hf_config"]
    if config.model_type == "gemma3_text":  # The builder reads it as Transformers 4 had it.
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]
        config.rope_theta = config.rope_parameters["rope_theta"]
    builder.create_model(*common, **parsed)


def export(folder: Path, is_small: bool, labels: Sequence[str] = ()) -> None:
    builds = BUILDS | MORE_BUILDS.get(folder.name, {})
    save_source(folder.name, folder, is_small)
    for label in labels or builds:
        build(folder, label, *builds[label])
    shutil.rmtree(folder / "source")


if __name__ == "__main__":
    root, size, *rest = sys.argv[1:]
    if size == "published":
        export(Path(root) / rest[0], False, rest[1:])
    else:
        for each in rest or MODELS:
            export(Path(root) / each, True)
