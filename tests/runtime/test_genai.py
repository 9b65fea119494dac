"""The real onnxruntime-genai, generating on Strobe and on its own CPU provider."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from genai_models import PAD, SHAPE, advance, start, write_model
from harness import DEVICE
from simulator import counts, in_new_process, needs_simulator
from tracing import saved

if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 31):
    pytest.skip("onnxruntime-genai needs ONNX Runtime 1.31", allow_module_level=True)

import onnxruntime_genai as og

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

EXACT = {"autotune": False, "use_tf32": False}
PROMPT = [[3, 9, 27, 4, 5]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("genai"), q4=True)


def both(folder):
    return og.Model(strobe.genai_config(folder, DEVICE, **EXACT)), og.Model(str(folder))


@pytest.fixture(scope="module")
def models(folder):
    return both(folder)


def assert_same(models, generate):
    """Also that Strobe made every Run, and that the model does not merely repeat itself."""
    with strobe.profile() as recording:
        ours, theirs = map(generate, models)
    assert ours == theirs
    assert len(np.unique(theirs)) > 3
    trace = saved(recording)
    assert len(trace.runs()) >= len(ours)
    return trace


def nodes_in(trace):
    return {node for step in trace.work() for node in step["args"]["nodes"]}


@pytest.mark.parametrize(("form", "q4"), [("packed", True), ("separate", False), ("plain", False)])
def test_strobe_runs_the_nodes_and_gives_the_same_tokens(tmp_path, form, q4):
    models = both(write_model(tmp_path, form, q4=q4))
    trace = assert_same(models, lambda model: advance(start(model, PROMPT), 10))
    heavy = ("MatMul", "MatMulNBits", "GroupQueryAttention", "Softmax", "Sigmoid")
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert {node.name for node in graph.node if node.op_type in heavy} <= nodes_in(trace)


@pytest.mark.parametrize("shares", [True, False])
def test_a_padded_batch(models, shares):
    prompts = [*PROMPT, [7, 8, PAD, PAD, PAD]]
    assert_same(
        models, lambda model: advance(start(model, prompts, past_present_share_buffer=shares), 8)
    )


@pytest.mark.parametrize("shares", [True, False])
def test_a_second_turn_and_rewinding(models, shares):
    def converse(model):
        generator = start(model, PROMPT, past_present_share_buffer=shares)
        tokens = advance(generator, 4)
        generator.get_logits()  # Puts the last token into the cache.
        for length in (None, 7, 0):
            if length is not None:
                generator.rewind_to(length)
            generator.append_tokens([7, 8, 9])
            tokens += advance(generator, 4)
        return tokens

    assert_same(models, converse)


def test_a_place_that_genai_skips_holds_nothing_of_an_earlier_cache(models):
    """If a turn is appended right after a token, that token is attended to but never cached."""

    def logits(model):
        advance(start(model, [list(range(1, 30))]), 1)
        generator = start(model, PROMPT)
        advance(generator, 4)
        generator.append_tokens([7, 8, 9])
        return generator.get_logits()

    np.testing.assert_allclose(*map(logits, models), atol=1e-3)


def test_beam_search(models):
    def search(model):
        generator = start(model, PROMPT, num_beams=3, max_length=12)
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0).tolist()[len(PROMPT[0]) :]

    assert_same(models, search)


def traffic_of_a_token(model, **search):
    generator = start(model, PROMPT, **search)
    advance(generator, 6)
    names = ("bytes_to_device", "bytes_to_host", "cuMemcpyDtoDAsync")
    return list(counts(lambda: advance(generator, 1), *names).values())


# The token and its mask in int64, and the logits in float32.
LEAST_TRAFFIC = [8 + 8 * (len(PROMPT[0]) + 6), 4 * SHAPE.vocabulary, 0]


@needs_simulator
@pytest.mark.parametrize("shares", [True, False])
def test_the_cache_stays_on_the_gpu(models, shares):
    assert traffic_of_a_token(models[0], past_present_share_buffer=shares) == LEAST_TRAFFIC


@needs_simulator
def test_under_strobes_own_name_genai_copies_the_whole_cache_for_each_token(folder):
    strobe.genai_config(folder, "cpu")  # Registers the library under a name of its own.
    config = og.Config(str(folder))
    config.set_provider_option(strobe.get_ep_name(), "autotune", "0")
    cache = SHAPE.layers * 2 * SHAPE.kv_heads * SHAPE.positions * SHAPE.head * 4
    extra = np.subtract(traffic_of_a_token(og.Model(config)), LEAST_TRAFFIC)
    assert extra.tolist() == [cache, cache, 0]


def trace_of_a_prompt(folder, **options):
    model = og.Model(strobe.genai_config(folder, DEVICE, **EXACT, **options))
    with strobe.profile() as recording:
        start(model, PROMPT)
    return saved(recording)


def test_provider_options_arrive(folder):
    fused, unfused = (trace_of_a_prompt(folder, fusion=each) for each in (True, False))
    assert len(fused.work()) < len(unfused.work())


@pytest.mark.parametrize("level", [None, "ORT_ENABLE_BASIC"])
def test_the_optimiser_is_off_unless_the_file_chooses_a_level(tmp_path, level):
    """It would fold a Relu into the Clip that follows."""
    write_model(tmp_path, session_options=level and {"graph_optimization_level": level})
    model = onnx.load(tmp_path / "model.onnx")
    gate = next(node for node in model.graph.node if node.op_type == "Sigmoid")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0), "zero"))
    model.graph.node.extend(
        [
            onnx.helper.make_node("Relu", gate.input, ["positive"], "relu"),
            onnx.helper.make_node("Clip", ["positive", "zero"], ["clipped"], "clip"),
        ]
    )
    gate.input[0] = "clipped"
    onnx.save(model, tmp_path / "model.onnx")
    assert ("relu" in nodes_in(trace_of_a_prompt(tmp_path))) == (level is None)


def test_it_replaces_the_provider_that_the_model_was_built_for(tmp_path):
    write_model(tmp_path, session_options={"provider_options": [{"cuda": {}}]})
    assert trace_of_a_prompt(tmp_path).work()


@pytest.mark.parametrize("order", ["generate(), embed()", "embed(), generate()"])
def test_beside_the_sessions_of_pythons_own_onnx_runtime(folder, order):
    """The process then has two copies of ONNX Runtime, and one of Strobe."""
    code = f"""
import functools, onnxruntime_genai as og
from genai_models import advance, start
model = functools.cache(lambda: og.Model(strobe.genai_config({str(folder)!r}, DEVICE, **{EXACT})))
session = functools.cache(lambda: on_strobe(one_node("Neg", [normal(2)])[0]))
generate = lambda: advance(start(model(), {PROMPT}), 3)
embed = lambda: session().run(None, {{"x0": np.ones(2, "f")}})[0].tolist()
{order}
result = [generate(), embed()]
"""
    assert in_new_process(code) == [advance(start(og.Model(str(folder)), PROMPT), 3), [-1, -1]]


def test_bad_input_names_its_cause(folder, tmp_path):
    with pytest.raises(strobe.StrobeError, match="no_such_option"):
        strobe.genai_config(folder, DEVICE, no_such_option=1)
    with pytest.raises(strobe.StrobeError, match=r"genai_config\.json: No such file.*builder"):
        strobe.genai_config(tmp_path, DEVICE)
    (tmp_path / "genai_config.json").write_text(json.dumps({"modle": {}}))
    with pytest.raises(strobe.StrobeError, match=r"cannot read .*modle"):
        strobe.genai_config(tmp_path, DEVICE)


@needs_simulator
def test_a_second_gpu_is_refused_with_the_remedy(folder):
    code = f"""
try:
    strobe.genai_config({str(folder)!r}, "cuda:1")
except strobe.StrobeError as error:
    result = str(error)
"""
    assert "CUDA_VISIBLE_DEVICES" in in_new_process(code, STROBE_SIM_GPUS="2")


@needs_simulator
def test_with_no_gpu_the_name_of_webgpu_is_refused():
    code = """
import onnxruntime_genai as og
try:
    og.register_execution_provider_library("WebGpuExecutionProvider", strobe.get_library_path())
except RuntimeError as error:
    result = str(error)
"""
    assert "Strobe has no GPU to offer" in in_new_process(code, STROBE_SIM_GPUS="0")
