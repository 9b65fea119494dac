"""What onnxruntime-genai's builder really writes, against the source models in PyTorch."""

import os
from itertools import pairwise

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from genai_states import Generation
from harness import on_ort, on_strobe
from microsoft import needs
from model_variants import built_by_genai
from simulator import IS_SIMULATED, counts

pytestmark = [
    pytest.mark.both_devices,
    pytest.mark.newest,
    pytest.mark.skipif(not os.getenv("STROBE_GENAI_BUILDS"), reason="it installs PyTorch"),
]

SLIDING = ("gemma2", "gemma3", "gpt_oss")
HYBRIDS = ("qwen3_5", "qwen3_5_moe")
CACHES = ("int8_per_tensor", "int8_per_channel", "int4_per_channel", "fp8_per_tensor")
CASES = [
    (name, f"{precision}_{provider}")
    for name in ("llama", "qwen3", "phi3", "phi4", "lfm2_moe", *SLIDING, *HYBRIDS)
    for precision in ("fp16", "int4")
    for provider in ("cpu", "cuda")
    if not (name in HYBRIDS and (precision, provider) == ("fp16", "cpu"))  # Not a valid model.
]
CASES += [("qwen3", f"{each}_cache_{provider}") for each in CACHES for provider in ("cpu", "cuda")]
CASES += [("gpt_oss", "int8_experts_cpu"), ("gpt_oss", "int8_experts_cuda")]
CASES += [("qwen3_5", "delta_net_cuda")]


def logits_of(generation, tokens):
    """A prompt, its continuation where the model's mask allows one, and then single tokens."""
    cuts = [0, *[20] * generation.shares, *range(25, len(tokens) + 1)]
    return np.vstack([np.float32(generation.step(tokens[a:b])).copy() for a, b in pairwise(cuts)])


@pytest.mark.parametrize(("name", "build"), CASES)
def test_it_runs_whole_and_gives_the_sources_logits(name, build):
    needs("GatedDeltaNet")
    folder = built_by_genai(name) / build
    reference = np.load(folder.parent / "reference.npz")
    tokens, expected = reference["tokens"][0, :-1], reference["logits"][0, :-1]
    model = str(folder / "model.onnx")
    if name in SLIDING and build == "fp16_cpu":  # The builder leaves the window out.
        expected = logits_of(Generation(on_ort(model), folder, 48), tokens)
    generation = Generation(on_strobe(model), folder, 48)
    errors = abs(logits_of(generation, tokens) - expected).max(1) / abs(expected).max()
    if "cache" in build:
        assert np.median(errors) < (0.04 if "int4" in build else 0.01)
    else:
        assert errors.max() < (2e-4 if build.startswith("int") and build.endswith("cpu") else 0.02)

    # Phi-4 picks its rotary tables with an If.
    assert len(strobe.inspect(generation.session)["partitions"]) == (2 if name == "phi4" else 1)
    if IS_SIMULATED and generation.shares and name != "phi4":
        names = ("cuGraphLaunch", "host_launches", "allocations", "synchronisations")
        found = counts(lambda: generation.step(tokens[:1]), *names)
        assert found.pop("host_launches") <= 10
        assert found == {"cuGraphLaunch": 1, "allocations": 0, "synchronisations": 1}
