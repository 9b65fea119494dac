"""strobe.Collector, read back with Prometheus's own parser."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.openmetrics import exposition, parser

import onnxruntime_ep_strobe as strobe
from harness import ON_GPU, normal, on_ort, on_strobe, parse, plans_built, with_fallback
from simulator import counts, in_new_process, needs_simulator, simulated_environment
from tracing import DEEP, DEEP_FEEDS, MODEL, rows, saved

pytestmark = pytest.mark.both_devices

WORK = ("launches", "host_launches", "cuGraphLaunch", "synchronisations")


class Scrape:
    """The parser refuses a metric or a series that comes twice, and an inconsistent histogram."""

    def __init__(self, source):
        families = parser.text_string_to_metric_families(
            exposition.generate_latest(source).decode()
        )
        self.samples = [sample for family in families for sample in family.samples]

    def by(self, name, label):
        return {s.labels[label]: s.value for s in self.samples if s.name == f"strobe_{name}"}

    def total(self, name):
        return sum(s.value for s in self.samples if s.name == f"strobe_{name}")

    def counters(self):
        ends = ("_total", "_count", "_sum", "_bucket")
        return {(s.name, *s.labels.items()): s.value for s in self.samples if s.name.endswith(ends)}


def registry_of(*collectors):
    registry = CollectorRegistry(auto_describe=True)
    for each in collectors:
        registry.register(each)
    return registry


def chain(names):
    """A session with one step for each node's name."""
    body = " ".join(f"v{at + 1} = Neg(v{at})" for at in range(len(names)))
    model = parse(f"(float[4] v0) => (v{len(names)}) {{ {body} }}")
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    return on_strobe(model, fusion=False)


def modules_of(names):
    session = chain(names)
    collector = strobe.Collector(session)
    session.run(None, {"v0": normal(4)})
    return Scrape(collector).by("module_seconds_total", "module")


def test_the_metrics_agree_with_the_trace_and_the_session():
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    for node, name in zip(model.graph.node, ("/body/p", "/body/r", "/head/y"), strict=True):
        node.name = name
    session = on_strobe(model)
    session.run(None, rows(1))
    collector = strobe.Collector(session)
    registry = registry_of(collector)
    assert Scrape(registry).total("plans_built_total") == 1
    for count in (8, 8, 8, 50):
        session.run(None, rows(count))
    scrape, trace = Scrape(registry), saved(collector.recording)

    assert scrape.by("run_seconds_count", "workload") == {"x 8x64": 3, "x 50x64": 1}
    seconds = [run["dur"] / 1e6 for run in trace.of("Run")]
    assert scrape.total("run_seconds_sum") == pytest.approx(sum(seconds))
    for sample in scrape.samples:
        if sample.labels.get("workload") == "x 8x64" and "le" in sample.labels:
            assert sample.value == sum(each <= float(sample.labels["le"]) for each in seconds[:3])
    steps = [each for each in trace.work() if not each["args"].get("planning")]
    assert scrape.by("module_seconds_total", "module") == {
        module: pytest.approx(
            sum(s["dur"] for s in steps if s["args"]["nodes"][0].startswith(module)) / 1e6, abs=1e-8
        )
        for module in ("/body", "/head")
    }
    assert scrape.total("plans_built_total") == plans_built(session) > 1
    planning = [each["dur"] for each in trace.events if each["name"] == "strobe_plan"]
    assert scrape.total("planning_seconds_total") == pytest.approx(sum(planning) / 1e6)
    memory = strobe.inspect(session)["memory"]
    assert scrape.by("memory_bytes", "kind") == {k: memory[k] for k in ("weights", "used", "held")}
    assert memory["weights"] >= 64 * 32 * 4
    assert scrape.by("declined_nodes", "model") == {"test": 0}
    assert scrape.total("lost_records_total") == 0


def test_declined_nodes_are_counted():
    graph = "(float[4] x) => (y) { a = Neg(x) b = ai.onnx.ml.Binarizer(a) y = Exp(b) }"
    session = with_fallback(parse(graph))
    collector = strobe.Collector(session)
    session.run(None, {"x": normal(4)})
    scrape = Scrape(collector)
    assert (scrape.total("declined_nodes"), scrape.total("plans_built_total")) == (1, 2)
    assert scrape.by("run_seconds_count", "workload") == {"x 4": 1}


def test_no_run_is_lost_and_no_counter_falls_under_load():
    session = on_strobe(MODEL)
    registry = registry_of(strobe.Collector(session, last_runs=1))
    runs, before = 120 if ON_GPU else 3000, {}
    with ThreadPoolExecutor(3) as pool:
        work = [pool.submit(session.run, None, rows(1 + at % 20)) for at in range(runs)]
        for each in work[:: runs // 10] + work[-3:]:
            each.result()
            now = Scrape(registry).counters()
            assert all(now[series] >= value for series, value in before.items())
            before = now
    assert Scrape(registry).total("run_seconds_count") == runs


def test_many_shapes_become_ranges():
    session = on_strobe(parse("(float[3] b, float[n] x) => (y, z) { y = Neg(x) z = Neg(b) }"))
    collector = strobe.Collector(session)
    for count in [*range(1, 129), 2]:
        session.run(None, {"b": normal(3), "x": normal(count)})
    exact = {f"b 3, x {count}": 1 for count in (1, 4, 5, 6, 7, 8)} | {"b 3, x 2": 2, "b 3": 1}
    ranges = {"size 9-16": 8, "size 17-32": 16, "size 33-64": 32, "size 65-128": 64}
    assert Scrape(collector).by("run_seconds_count", "workload") == exact | ranges


def test_modules_are_as_fine_as_their_bound_allows():
    def layers(count):
        return [f"/net/layer.{at}/{part}/Neg" for at in range(count) for part in ("a", "b")]

    assert set(modules_of(layers(3))) == {name.removesuffix("/Neg") for name in layers(3)}
    assert set(modules_of(layers(40))) == {f"/net/layer.{at}" for at in range(40)}
    assert set(modules_of(layers(70))) == {"/net/layer.*/a", "/net/layer.*/b"}
    unlike = modules_of([f"/m{at}x/Neg" for at in range(100)])
    assert len(unlike) == 65
    assert unlike["(other)"] > 0


def test_names_stay_text():
    odd = 'a"b\\c\n{é}'
    session = chain([f"/{odd}/Neg", "/plain/Neg"])
    collector = strobe.Collector({odd + "\udcff": session})
    session.run(None, {"v0": normal(4)})
    scrape = Scrape(collector)
    assert set(scrape.by("module_seconds_total", "module")) == {f"/{odd}", "/plain"}
    assert scrape.by("run_seconds_count", "model") == {odd + "\\udcff": 1}


def test_several_collectors_share_a_registry():
    sessions = [on_strobe(MODEL) for _ in range(3)]
    first, rest = strobe.Collector(sessions[0]), strobe.Collector(sessions[1:])
    registry = registry_of(first, rest, strobe.Collector(sessions[0]))
    for count, session in enumerate(sessions, 1):
        for _ in range(count):
            session.run(None, rows(2))

    def runs(source):
        return list(Scrape(source).by("run_seconds_count", "session").values())

    assert runs(registry) == [1, 2, 3]
    assert generate_latest(registry).count(b"# TYPE strobe_run_seconds ") == 1
    chosen = registry.restricted_registry(["strobe_run_seconds_count"])
    assert [sample.value for each in chosen.collect() for sample in each.samples] == [1, 2, 3]
    assert runs(registry_of(rest)) == runs(rest) == [2, 3]
    registry.unregister(first)
    assert runs(registry) == [2, 3, 1]


def test_it_lets_its_session_go_and_keeps_the_counts():
    session = on_strobe(MODEL)
    collector, alive = strobe.Collector(session), weakref.ref(session)
    session.run(None, rows(2))
    before = Scrape(collector).counters()
    del session
    gc.collect()
    assert alive() is None
    assert Scrape(collector).counters() == before
    assert Scrape(collector).total("memory_bytes") == 0


def test_the_metrics_of_replicas_are_merged():
    collected = {}
    for count, name in enumerate("ab", 1):
        session = on_strobe(MODEL)
        collector = strobe.Collector(session)
        for _ in range(count):
            session.run(None, rows(2))
        collected[name] = pickle.loads(pickle.dumps(collector.collect()))
    merged = Scrape(strobe.merge_metrics(collected))
    assert merged.by("run_seconds_count", "replica") == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "needs a session"),
        (list, "empty"),
        (lambda: "model.onnx", "give an InferenceSession"),
        (lambda: on_ort(MODEL), "does not use Strobe"),
    ],
)
def test_what_is_no_session_of_strobes_is_refused(make, message):
    with pytest.raises(strobe.StrobeError, match=message):
        strobe.Collector(make())


def test_prometheus_client_is_needed_only_for_a_collector():
    is_imported, message = in_new_process(
        """import sys, tracing
from onnxruntime_ep_strobe import *
result = ["prometheus_client" in sys.modules]
sys.modules["prometheus_client"] = None
try:
    Collector(on_strobe(tracing.MODEL))
except StrobeError as error:
    result.append(str(error))"""
    )
    assert not is_imported
    assert "onnxruntime-ep-strobe[metrics]" in message


def test_without_steps_it_still_has_the_runs():
    session = on_strobe(MODEL)
    collector = strobe.Collector(session, steps=False)
    for _ in range(3):
        session.run(None, rows(8))
    scrape, report = Scrape(collector), collector.recording.summary()
    assert scrape.by("run_seconds_count", "workload") == {"x 8x64": 3}
    assert scrape.by("module_seconds_total", "module") == {}
    assert scrape.total("lost_records_total") == 0
    assert (report.runs, report.timing, report.steps) == (3, "none", [])
    assert "only their latency is known" in str(report)
    assert "only their latency is known" in report.to_html()


@needs_simulator
@pytest.mark.parametrize("steps", [True, False])
def test_a_gpu_gets_the_same_work_as_with_no_collector(steps):
    session = on_strobe(DEEP)

    def steady_run():
        for _ in range(4):
            session.run(None, DEEP_FEEDS)
        return counts(lambda: session.run(None, DEEP_FEEDS), *WORK)

    plain = steady_run()
    with strobe.Collector(session, steps=steps).recording:
        assert steady_run() == plain
    assert plain["cuGraphLaunch"] == 1


@needs_simulator
def test_modules_are_timed_without_cupti():
    timing, seconds = in_new_process(
        """import tracing
collector = strobe.Collector(session := on_strobe(tracing.MODEL))
session.run(None, tracing.rows(8))
(modules,) = [each for each in collector.collect() if each.name == "strobe_module_seconds"]
result = collector.recording.statistics()["timing"], sum(s.value for s in modules.samples)""",
        **simulated_environment(STROBE_SIM_WITHOUT="cupti"),
    )
    assert timing == "cuda_events"
    assert seconds > 0
