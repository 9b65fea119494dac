"""A small decoder in the form of onnxruntime-genai's builder, and generating with that package."""

import json

import onnx

from decoders import Shape, decoder, random_weights

SHAPE = Shape(positions=64)
PAD = 0


def write_model(folder, form="packed", session_options=None, **keywords):
    """The keywords are `decoder`'s. No token ends a sequence early."""
    folder.mkdir(exist_ok=True)
    weights = random_weights(SHAPE)
    for name in weights:
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weights[name] *= 4  # Or tied embeddings would have it repeat its last token.
    weights["model.embed_tokens.weight"][PAD] = 0
    onnx.save(decoder(SHAPE, weights, form, **keywords), folder / "model.onnx")
    names = ["input_ids", "attention_mask"] + ["position_ids"] * (form != "packed")
    inputs = {name: name for name in names}
    outputs = {"logits": "logits"}
    for kind in ("key", "value"):
        inputs[f"past_{kind}_names"] = f"past_key_values.%d.{kind}"
        outputs[f"present_{kind}_names"] = f"present.%d.{kind}"
    layers = {
        "session_options": {"provider_options": [], **(session_options or {})},
        "filename": "model.onnx",
        "head_size": SHAPE.head,
        "hidden_size": SHAPE.width,
        "inputs": inputs,
        "outputs": outputs,
        "num_attention_heads": SHAPE.heads,
        "num_hidden_layers": SHAPE.layers,
        "num_key_value_heads": SHAPE.kv_heads,
    }
    model = {
        "type": "llama",
        "context_length": SHAPE.positions,
        "vocab_size": SHAPE.vocabulary,
        "decoder": layers,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), PAD),
    }
    search = {"max_length": SHAPE.positions, "past_present_share_buffer": form != "plain"}
    (folder / "genai_config.json").write_text(json.dumps({"model": model, "search": search}))
    return folder


def start(model, prompts, **search):
    import onnxruntime_genai as og

    parameters = og.GeneratorParams(model)
    parameters.set_search_options(batch_size=len(prompts), **search)
    generator = og.Generator(model, parameters)
    generator.append_tokens(prompts)
    return generator


def advance(generator, steps):
    """The tokens of each step."""
    tokens = []
    for _ in range(steps):
        generator.generate_next_token()
        tokens.append(generator.get_next_tokens().tolist())
    return tokens
