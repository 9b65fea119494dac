"""Models that are saved by ORT's EPContext, and loaded again."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.capi import _pybind_state as native

import onnxruntime_ep_strobe as strobe
from checked_models import SMALL, errors
from compiled import Context, compiled, compiler, context_of, memory, sampler, sampler_feeds, stack
from decoders import Shape, decoder, random_weights
from harness import (
    ON_GPU,
    PROVIDER,
    assert_close,
    instruction_sets,
    ints,
    normal,
    on_ort,
    on_strobe,
    parse,
    plans_built,
    session_options,
    with_fallback,
)
from models import MissingModelError
from onnxruntime_ep_strobe.graphs.model import every_node
from random_layers import RandomNetwork
from simulator import in_new_process, needs_simulator, simulated_environment
from sparse_table import sparse_table
from tracing import nodes, record

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]
on_cpu = pytest.mark.skipif(ON_GPU, reason="is about packed weights on the host")
STORED = Path(__file__).with_name("compiled")


def assert_same(session, model, all_feeds, tolerance=1e-5):
    reference = on_ort(model)
    for feeds in all_feeds:
        assert_close(session.run(None, feeds), reference.run(None, feeds), tolerance)
    assert all(part["runs"] for part in strobe.inspect(session)["partitions"])


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def configured(**entries):
    options = session_options()
    for key, value in entries.items():
        options.add_session_config_entry(f"ep.{key}", str(value))
    return options


@pytest.mark.parametrize("embed", [False, True])
def test_a_compiled_model_moves_and_runs_at_any_size_without_its_source(tmp_path, embed):
    (made := tmp_path / "made").mkdir()
    onnx.save(sampler(), made / "m.onnx", save_as_external_data=True, location="m.data")
    with_fallback(made / "m.onnx", configured(context_enable=1, context_embed_mode=int(embed)))
    (made / "m.onnx").unlink()
    (made / "m.data").unlink()
    moved = made.rename(tmp_path / "möved it")
    beside = set() if embed else {"m_ctx_strobe.bin"}
    assert {file.name for file in moved.iterdir()} == {"m_ctx.onnx", *beside}
    assert set(operators(moved / "m_ctx.onnx")) == {"EPContext", "Binarizer"}

    session = with_fallback(moved / "m_ctx.onnx")
    assert_same(session, sampler(), sampler_feeds())
    assert [node["node"] for node in strobe.inspect(session)["declined"]] == ["declined"]


def test_the_session_that_saves_a_model_runs_it_too(tmp_path):
    options = configured(context_enable=1, context_file_path=tmp_path / "out.onnx")
    assert_same(on_strobe(stack(), options), stack(), [{"h0": normal(3, 256)}])
    assert context_of(tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("seed", range(4 if ON_GPU else 60))
def test_a_random_network_gives_the_same_bits_compiled(tmp_path, seed):
    graph = RandomNetwork(seed)
    loaded = on_strobe(compiled(graph.model(), tmp_path, embed=seed % 2))
    source = on_strobe(graph.model())
    for feeds in graph.feeds():
        # An If that is one partition with its branches is fused in other ways.
        tolerance = 1e-5 if any(node.op_type == "If" for node in graph.nodes) else 0
        assert_close(loaded.run(None, feeds), source.run(None, feeds), tolerance)


def test_a_profile_has_the_users_nodes_and_the_sources_identity(tmp_path):
    feeds = sampler_feeds()[1]
    source = record(with_fallback(sampler()), feeds)
    session = with_fallback(compiled(sampler(), tmp_path))
    loaded = record(session, feeds)
    assert loaded.header["model_hash"] == source.header["model_hash"]
    named = {name for step in nodes(loaded.work()) for name in step}
    assert {"conv", "leaky", "small", "counts", "product"} <= named
    assert named <= {name for step in nodes(source.work()) for name in step} | {"y"}
    fates = {
        each["node"]: each["fate"]
        for part in strobe.inspect(session)["partitions"]
        for each in part["plans"][0]["fates"]
    }
    assert (fates["sum"], fates["product"]) == ("dead", "step")


@pytest.mark.parametrize("embed", [False, True])
def test_silero_vad_whose_branches_have_their_own_weights(tmp_path, embed):
    check = SMALL["silero_vad"]
    try:
        model = check.model()
    except MissingModelError as error:
        pytest.skip(str(error))
    session = on_strobe(compiled(model, tmp_path, embed))
    assert max(errors(check, session, on_ort(model))) < check.tolerance
    assert all(part["runs"] == len(check.runs()) for part in strobe.inspect(session)["partitions"])


def test_nested_branches_with_weights_of_one_name_are_kept_apart(tmp_path):
    def branch(name, value):
        numbers = ", ".join([str(value)] * 64)
        return f"""{name} () => (float[?, 64] {name}) <float[64] w = {{{numbers}}}> {{
            {name} = Mul(x, w) }}"""

    model = parse(
        f"""(float[n, 64] x, bool flag) => (y) {{ y = If(flag) <
            then_branch = {branch("a", 2.0)},
            else_branch = outer () => (float[?, 64] inner) {{
                size = Size(x) is_one = Equal(size, row)
                inner = If(is_one) <then_branch = {branch("b", 3.0)},
                                    else_branch = {branch("c", 5.0)}>
            }}> }}""",
        row=np.int64(64),
    )
    session = on_strobe(path := compiled(model, tmp_path))
    assert operators(path) == ["EPContext"]
    for rows, flag, factor in [(1, True, 2), (1, False, 3), (2, False, 5), (2, True, 2)]:
        x = normal(rows, 64)
        assert_close(session.run(None, {"x": x, "flag": np.array(flag)}), [x * factor])


def test_a_branch_with_no_nodes_is_not_taken_for_another_of_its_name(tmp_path):
    model = parse(
        """(float[2] x, bool c, bool d) => (y, z) {
            y = If(c) <then_branch = a () => (float[2] t) { t = Exp(x) },
                       else_branch = b () => (float[2] e) { e = Neg(x) }>
            z = If(c) <
                then_branch = outer () => (float[2] inner) { inner = If(d) <
                    then_branch = a () => (float[2] t) { t = Constant<value = float[2] {5, 6}>() },
                    else_branch = b () => (float[2] e) { e = Abs(x) }> },
                else_branch = other () => (float[2] r) { r = Relu(x) }>
        }"""
    )
    for node in every_node(model):
        node.name = ""
    flags = [{"c": np.array(c), "d": np.array(d)} for c in (True, False) for d in (True, False)]
    session = on_strobe(path := compiled(model, tmp_path))
    assert_same(session, model, [{"x": normal(2), **each} for each in flags])
    assert operators(path) == ["EPContext"] * 2


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Neg(x) y = ai.onnx.ml.Binarizer(a) unused = Relu(y)",
        # ORT inlines the function, and then asks again.
        """a = Mul(x, zero) s = SplitToSequence(a)
        t = SequenceMap(s) <body = b (float[1] p) => (float[1] q) { q = Exp(p) }>
        c = ConcatFromSequence<axis=0>(t) y = Add(c, x)""",
        "a = Cast<to=17>(x) at = NonZero(x) s = Shape(at) b = Reshape(a, s) y = Cast<to=1>(b)",
    ],
)
def test_what_no_context_node_can_stand_for_stays_onnx(tmp_path, nodes):
    model = parse(f"(float[4] x) => (y) {{ {nodes} }}", zero=np.float32(0))
    assert_same(with_fallback(compiled(model, tmp_path)), model, [{"x": normal(4)}])


def test_a_loop_and_a_scan_stay_onnx_and_keep_the_outer_weights_that_only_they_use(tmp_path):
    model = parse(
        """(float[n, 32] x, int64 trips) => (y, z) {
            start = Relu(x) seen = Tanh(start)
            y = Loop(trips, "", start) <body = b (int64 i, bool on, float[?, 32] h) =>
                (bool still, float[?, 32] next) {
                still = Identity(on) m = MatMul(h, w) next = Add(m, seen) }>
            z = Scan(y) <num_scan_inputs = 1, body = s (float[32] row) => (float[32] out) {
                out = Add(row, bias) }>
        }""",
        w=normal(32, 32) / 6,
        bias=normal(32),
    )
    session = on_strobe(path := compiled(model, tmp_path))
    assert sorted(operators(path)) == ["EPContext", "Loop", "Scan", "Tanh"]
    assert_same(session, model, [{"x": normal(n, 32), "trips": np.array(n)} for n in (1, 3)])


def test_shapes_that_depend_on_data_and_a_partition_with_no_input(tmp_path):
    model = parse(
        """(float[n] x) => (y, z) {
            k = Neg(c) odd = ai.onnx.ml.Binarizer(k) z = Add(odd, c)
            shifted = Add(x, z) kept = Relu(shifted) at = NonZero(kept) y = Cast<to=1>(at)
        }""",
        c=np.float32([-0.5]),
    )
    assert_same(with_fallback(compiled(model, tmp_path)), model, [{"x": normal(n)} for n in (5, 9)])


@on_cpu
@pytest.mark.parametrize("q4", [False, True])
def test_a_decoder_compiled_with_no_sizes_packs_nothing_and_is_stored_once(tmp_path, q4):
    shape = Shape(width=128, inner=256)
    model = decoder(shape, random_weights(shape), q4=q4)
    session = on_strobe(path := compiled(model, tmp_path))
    empty = {each.name: normal(1, 2, 0, shape.head) for each in session.get_inputs()[2:]}
    feeds = {"input_ids": ints([1, 2, 3]), "attention_mask": ints([1, 1, 1]), **empty}
    assert_same(session, model, [feeds], 1e-4)
    assert memory(session)["shared_weights"] > 0.98 * memory(session)["weights"]
    # Folded rotary tables are a third of so small a model.
    assert len(Context.of(path).parts) < 1.4 * model.ByteSize()


@on_cpu
def test_packed_weights_are_mapped_from_the_file_once(tmp_path):
    path = compiled(stack(), tmp_path)
    sessions = [on_strobe(path) for _ in range(3)]
    for session in sessions:
        assert_same(session, stack(), [{"h0": normal(rows, 256)} for rows in (1, 7)])
        assert memory(session)["shared_weights"] == memory(session)["weights"] == 2**20

    def mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return [line.split()[1] for line in lines if str(context_of(path)) in line]

    assert mappings() == ["r--s"]
    del sessions, session
    assert mappings() == []


@on_cpu
def test_compiling_again_leaves_a_live_session_its_weights(tmp_path):
    session = on_strobe(compiled(stack(), tmp_path))
    again = on_strobe(compiled(stack(64), tmp_path))
    assert_same(session, stack(), [{"h0": normal(2, 256)}])
    assert_same(again, stack(64), [{"h0": normal(2, 64)}])


@on_cpu
@pytest.mark.parametrize("made_for", instruction_sets(with_dot_products=True))
def test_on_another_processor_the_weights_are_unpacked_and_packed_again(tmp_path, made_for):
    path = compiled(sampler(), tmp_path, cpu_isa=made_for)
    assert sum("unpacking" in weight for weight in Context.of(path).manifest["weights"]) >= 4
    for cpu_isa in instruction_sets():
        assert_same(session := with_fallback(path, cpu_isa=cpu_isa), sampler(), sampler_feeds())
        advice = [
            each for each in strobe.inspect(session)["warnings"] if "compile it again" in each
        ]
        assert len(advice) == (cpu_isa != made_for)


@on_cpu
def test_packed_forms_of_another_version_are_not_trusted(tmp_path):
    context = Context.of(path := compiled(stack(), tmp_path))
    first, second, *_ = forms = context.manifest["forms"]
    forms[first], forms[second] = forms[second], forms[first]
    context.manifest["version"] = "0.0.1"
    context.replace(path)
    assert_same(on_strobe(path), stack(), [{"h0": normal(2, 256)}])


def test_orts_compatibility_check_tells_the_best_from_what_adapts_or_cannot_be_read(tmp_path):
    devices = [each for each in native.get_ep_devices() if each.ep_name == PROVIDER][:1]
    text = native.get_compatibility_info_from_model(str(compiled(stack(64), tmp_path)), PROVIDER)
    texts = [text, f"{text} of another kind", text.replace("format 1", "format 12")]
    assert [native.get_model_compatibility_for_ep_devices(devices, t).name for t in texts] == [
        "EP_SUPPORTED_OPTIMAL",
        "EP_SUPPORTED_PREFER_RECOMPILATION",
        "EP_UNSUPPORTED",
    ]


def test_the_precision_is_kept_unless_another_is_given(tmp_path):
    path, feeds = compiled(stack(64), tmp_path, precision="fp16"), {"h0": normal(4, 64)}
    rounded = on_strobe(stack(64), precision="fp16").run(None, feeds)
    assert_close(on_strobe(path).run(None, feeds), rounded, 0)
    assert record(on_strobe(path), feeds).header["options"]["precision"] == "fp16"
    assert_same(on_strobe(path, precision="exact"), stack(64), [feeds])
    assert np.abs(rounded[0] - on_ort(stack(64)).run(None, feeds)[0]).max() > 1e-5


def test_the_warmed_shapes_are_warm_at_each_load(tmp_path):
    path = compiled(stack(64), tmp_path, warm_up_shapes="rows=2;rows=5")
    assert plans_built(on_strobe(path, warm_up=False)) == 0
    session = on_strobe(path)
    assert plans_built(session) == 2
    assert_same(session, stack(64), [{"h0": normal(rows, 64)} for rows in (5, 2, 9)])
    assert plans_built(session) == 2


@needs_simulator
@pytest.mark.parametrize("embed", [False, True])
def test_a_gpu_compiles_and_tunes_nothing_for_the_warmed_shapes(tmp_path, embed):
    options = {"autotune": 1, "candidates": "", "kernel_cache_bytes": 0}
    sizes = "batch=1,side=8;batch=3,side=6"
    path = compiled(sampler(), tmp_path, embed, warm_up_shapes=sizes, **options)

    def work(model):
        session = with_fallback(model, **options)
        assert_same(session, sampler(), sampler_feeds()[:2])
        return [strobe.inspect(session)[key] for key in ("compilations", "tuning_seconds")]

    assert all(work(sampler()))
    assert work(path) == [0, 0]


@needs_simulator
def test_another_card_and_the_other_device_adapt(tmp_path):
    path = compiled(stack(64), tmp_path, warm_up_shapes="rows=2")
    feeds = {"h0": normal(2, 64)}
    assert_same(strobe.session(path, "cpu", strict=True), stack(64), [feeds])
    code = f"""
session = on_strobe({str(path)!r}, kernel_cache_bytes=0)
(y,) = session.run(None, {{"h0": normal(2, 64)}})
result = y.tolist(), strobe.inspect(session)["compilations"]
"""
    y, compilations = in_new_process(code, **simulated_environment(STROBE_SIM_ARCH="80"))
    assert_close([np.float32(y)], on_ort(stack(64)).run(None, feeds))
    assert compilations > 0


def test_a_model_given_as_bytes_finds_its_context_by_the_option(tmp_path):
    whole = (path := compiled(stack(64), tmp_path)).read_bytes()
    with pytest.raises(strobe.StrobeError, match=r"given as bytes.*ep\.context_file_path"):
        on_strobe(whole)
    feeds = [{"h0": normal(2, 64)}]
    assert_same(on_strobe(whole, configured(context_file_path=path)), stack(64), feeds)
    assert_same(on_strobe(compiler(stack(64), embed=True).compile_to_bytes()), stack(64), feeds)
    with pytest.raises(Exception, match=r"context_embed_mode=1|EpContextBinaryInformation"):
        compiler(stack(64)).compile_to_bytes()


def test_what_cannot_be_compiled_says_why(tmp_path):
    with pytest.raises(Exception, match=r"keep_initializers.*leave that option out"):
        compiled(stack(64), tmp_path, keep_initializers=1)
    with pytest.raises(Exception, match=r"cannot write .*choose a folder"):
        compiled(stack(64), tmp_path / "absent")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "again").mkdir()
    with pytest.raises(Exception, match="compiled already"):
        compiled(compiled(stack(64), tmp_path), tmp_path / "again")


def test_an_embedded_context_over_two_gigabytes_is_refused(tmp_path):
    with pytest.raises(Exception, match=r"2\.2 GB.*embed_mode=0"):
        compiled(sparse_table(tmp_path, 2**19 + 2**12), tmp_path, embed=True)
    assert not (tmp_path / "compiled.onnx").exists()


@pytest.mark.skipif(ON_GPU or not os.getenv("STROBE_LARGE"), reason="set STROBE_LARGE=1")
def test_weights_beyond_four_gigabytes_go_beside_the_model(tmp_path):
    rows = 2**20 + 2**16
    session = on_strobe(path := compiled(sparse_table(tmp_path, rows), tmp_path))
    outputs = session.run(None, {"ids": ints(5, rows - 1)})
    assert_close(outputs, [np.stack([np.zeros(1024, np.float32), normal(1024)])])
    context_of(path).unlink()


@pytest.mark.parametrize("name", ["beside", "embedded"])
def test_format_1_opens_for_good(tmp_path, name):
    """These files were made for AVX-512 from `sampler`. They are never made again."""
    folder = shutil.copytree(STORED / "format_1", tmp_path / "copy")
    session = with_fallback(folder / f"{name}.onnx")
    with np.load(folder / "runs.npz") as runs:
        for run in range(3):
            expected = [runs[f"{each.name}{run}"] for each in session.get_outputs()]
            assert_close(session.run(None, {"image": runs[f"image{run}"]}), expected)
    parts = strobe.inspect(session)["partitions"]
    assert all(part["runs"] == 3 for part in parts)
    assert {"conv", "small", "counts", "product"} <= {n for part in parts for n in part["nodes"]}


def test_other_providers_context_nodes_are_left_alone():
    model = parse(
        '(float[2] x) => (float[2] y) { y = com.microsoft.EPContext<source="QNN">(x) }'
    ).SerializeToString()
    with pytest.raises(strobe.StrobeError, match="EPContext") as caught:
        with_fallback(model)
    assert "compiled model" not in str(caught.value)
