"""`strobe.install`, recordings of several sessions, and spans."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    DEVICE,
    ON_GPU,
    PROVIDER,
    assert_close,
    normal,
    on_ort,
    on_strobe,
    parse,
    session_options,
)
from simulator import counts, needs_simulator
from stale_shapes import STALE
from tracing import MODEL, rows, saved

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
OTHER = parse("(float[n, 64] x) => (y) { y = Neg(x) }")


@pytest.fixture(autouse=True)
def _uninstalled():
    yield
    strobe.uninstall()


def plain(model=MODEL, providers=(CPU,), options=None):
    return ort.InferenceSession(model.SerializeToString(), options or session_options(), providers)


def runs_on_strobe(session):
    return sum(part["runs"] for part in strobe.inspect(session)["partitions"])


def test_new_sessions_use_strobe_until_it_is_uninstalled():
    before, expected, options = (
        dict(vars(ort.InferenceSession)),
        on_ort(MODEL).run(None, rows(3)),
        session_options(),
    )
    strobe.install(DEVICE, fusion=False, use_tf32=False)
    for session in (
        plain(options=options),
        plain(providers=None),
        plain(providers=ort.get_available_providers()),
    ):
        assert_close(session.run(None, rows(3)), expected)
        assert (runs_on_strobe(session), PROVIDER in session.get_providers()) == (1, True)
        assert len(strobe.inspect(session)["partitions"][0]["plans"][0]["steps"]) > 2
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session.set_providers([CPU])
    assert session.get_providers()[0] == PROVIDER

    strobe.uninstall()
    assert (plain().get_providers(), dict(vars(ort.InferenceSession))) == ([CPU], before)
    session.run(None, rows(3))
    assert runs_on_strobe(session) == 1


def test_a_session_is_freed_as_soon_as_it_is_dropped():
    strobe.install(DEVICE)
    gc.disable()
    try:
        dropped = weakref.ref(plain())
        assert dropped() is None
    finally:
        gc.enable()


def test_strobes_own_references_stay_on_ort():
    from onnxruntime_ep_strobe.providers import session_on

    strobe.install(DEVICE)
    assert session_on(CPU, MODEL.SerializeToString(), session_options(), {}).get_providers() == [
        CPU
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fusoin": 0}, "unknown option 'fusoin'"),
        ({"max_plans": "many"}, "max_plans"),
        ({"device": "tpu"}, "unknown device"),
        ({"observe": True, "fusion": 0}, "takes no device and no provider option"),
    ],
)
def test_bad_settings_are_refused_at_once(arguments, message):
    with pytest.raises(strobe.StrobeError, match=message):
        strobe.install(**arguments)
    assert plain().get_providers() == [CPU]


def test_a_session_that_strobe_cannot_make_runs_as_it_would_have(tmp_path, caplog):
    strobe.install(DEVICE)
    options = session_options()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")  # ORT saves no compiled node.
    assert plain(options=options).get_providers() == [CPU]
    assert (tmp_path / "saved.onnx").stat().st_size > 0
    assert "runs without Strobe" in caplog.text

    caplog.clear()
    with pytest.raises(Exception, match=r"Protobuf parsing failed|INVALID_PROTOBUF"):
        ort.InferenceSession(b"no model", session_options())
    assert caplog.text == ""


def test_so_does_one_that_it_cannot_run_but_not_one_with_bad_inputs(caplog):
    strobe.install(DEVICE)
    session, x = plain(STALE), normal(3, 2)
    assert_close(session.run(None, {"x": x}), [np.maximum(x, 0)])
    assert (session.get_providers(), "goes on without Strobe" in caplog.text) == ([CPU], True)

    session = plain(parse("(int64[1] i) => (y) { y = Gather(w, i) }", w=normal(4)))
    with pytest.raises(Exception, match="out of"):
        session.run(None, {"i": np.array([9])})
    session.run(None, {"i": np.array([1])})
    assert session.get_providers()[0] == PROVIDER


def test_a_replaced_initializer_holds():
    strobe.install(DEVICE, use_tf32=False)
    options, weight = session_options(), np.ones((64, 32), np.float32)
    value = ort.OrtValue.ortvalue_from_numpy(weight)
    options.add_initializer("w", value)
    session = plain(options=options)
    assert_close(session.run(None, rows(2)), [np.full((2, 32), 1 / 32, np.float32)])
    # ORT takes it only for a provider on the device that it is on.
    assert session.get_providers()[0] == (CPU if ON_GPU else PROVIDER)


@needs_simulator
def test_a_program_that_knows_only_cuda_gets_strobes_gpu():
    strobe.install()
    assert (ort.get_available_providers()[0], ort.get_device()) == (CUDA, "GPU")
    session = plain(providers=[(CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "DEFAULT"}), CPU])
    assert session.get_providers() == [CUDA, PROVIDER, CPU]
    binding = session.io_binding()
    binding.bind_cpu_input("x", rows(4)["x"])
    binding.bind_output("y", "cuda")
    with strobe.profile(session) as recording:
        assert counts(lambda: session.run_with_iobinding(binding), "cuLaunchKernel")[
            "cuLaunchKernel"
        ]
    assert saved(recording).header["options"]["use_tf32"] == "0"
    strobe.uninstall()
    assert_close(binding.copy_outputs_to_cpu(), on_ort(MODEL).run(None, rows(4)))
    assert CUDA not in ort.get_available_providers()


def test_no_gpu_is_claimed_for_the_cpu():
    strobe.install("cpu")
    assert (CUDA in ort.get_available_providers(), ort.get_device()) == (False, "CPU")


def test_observed_sessions_keep_their_providers_and_are_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(strobe.StrobeError, match=r"after strobe.install\(observe=True\)"):
        strobe.profile(plain())
    strobe.install(observe=True)
    options = session_options()
    session = plain(options=options)
    assert (session.get_providers(), options.enable_profiling) == ([CPU], False)
    binding = session.io_binding()
    binding.bind_cpu_input("x", rows(5)["x"])
    binding.bind_output("y")
    with strobe.profile(session) as recording:
        session.run(None, rows(2))
        session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(rows(3)["x"])})
        session.run_with_iobinding(binding)
    report = recording.summary()
    assert [each.inputs for each in report.workloads] == [{"x": (n, 64)} for n in (2, 3, 5)]
    assert (report.device, {step.provider for step in report.steps}) == (CPU, {CPU})
    assert sum(step.flops for step in report.steps) >= 2 * 64 * 32 * 10 / 3
    with pytest.raises(strobe.StrobeError, match="does not use Strobe"):
        strobe.inspect(session)
    del session, binding
    assert list(tmp_path.iterdir()) == []


def test_a_recording_takes_the_sessions_it_is_given_or_all():
    first, second = on_strobe(MODEL), on_strobe(OTHER)
    first.run(None, rows(1))
    with strobe.profile() as everything, strobe.profile([first, second, first]) as both:
        later = strobe.session(
            parse("(float[n, 64] x) => (y) { y = Abs(x) }").SerializeToString(), "cpu"
        )
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda each: each.run(None, rows(2)), [first, second, later] * 4))
        del later
    for recording, count in ((everything, 3), (both, 2)):
        report = recording.summary(warmup=0)
        assert [each.runs for each in report.sessions] == [4] * count
        assert {each.session for each in report.steps if each.nodes == ["y"]} == set(range(count))
        assert report.unattributed_records == 0
    assert {each.settings["threads"] for each in everything.summary().sessions} == {"0", "2"}
    assert everything.summary().timing in (["cupti, host", "host, cupti"] if ON_GPU else ["host"])


@pytest.mark.parametrize(
    ("given", "message"), [([], "is empty"), ("m.onnx", "cannot record a str")]
)
def test_what_is_no_session_is_refused(given, message):
    with pytest.raises(strobe.StrobeError, match=message):
        strobe.profile(given)


def test_spans_are_on_the_timeline_and_keep_the_users_words():
    session = on_strobe(OTHER)
    args = {"run": 1, "nodes": 'a"\n', "dur_ns": np.int64(5), "name": float("nan"), "session": None}

    @strobe.span("strobe_profile", **args)
    def page():
        session.run(None, rows(1))
        raise KeyError

    with strobe.span("unseen"):
        pass
    with strobe.profile(session) as recording:
        for _ in range(2):
            with pytest.raises(KeyError):
                page()
        with strobe.span("idle"):
            pass
    first, _, _ = saved(recording).of("Span")
    assert first["args"] == args | {"name": "nan"}
    report = recording.summary()
    spans = {each.name: each for each in report.spans}
    assert {name: each.count for name, each in spans.items()} == {"strobe_profile": 2, "idle": 1}
    inside = spans["strobe_profile"].in_runs_share * spans["strobe_profile"].total_ms
    assert (inside, spans["idle"].in_runs_share) == (pytest.approx(report.sessions[0].total_ms), 0)
    assert report.warnings == []
