"""`strobe diff`, on sessions whose noise is seeded. bench/bench_diff.py uses real ones."""

import itertools
import json

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from command import strobe_command
from reports import public
from synthetic import CUDA, Program, event, save_ort, save_strobe, session_of, step, strobe_run

COSTS = {"big": 6000, **{f"small{at}": 50 * at for at in range(1, 9)}}


@pytest.fixture
def session(tmp_path):
    """Each session has its own speed, each node some jitter, and a run in ten is disturbed."""
    numbers = itertools.count()

    def make(runs=30, slowed=None, everything=1.0, yardstick=None, **details):
        random = np.random.default_rng(number := next(numbers))
        speed = everything * random.lognormal(0, 0.015)
        nodes = [
            [
                (
                    name,
                    "MatMul",
                    us * factor * (slowed or {}).get(name, 1) * random.lognormal(0, 0.03),
                )
                for name, us in COSTS.items()
            ]
            for factor in speed * random.choice([1, 1.6], runs + 1, p=[0.9, 0.1])
        ]
        notes = [event("Api", "strobe_profile", 0, 0, yardstick_ns=[yardstick] * runs)]
        notes = notes if yardstick else []
        return save_ort(tmp_path / f"{number}.json", session_of(nodes, **details) + notes)

    return make


def changed(diff):
    return {each.nodes[0]: each.verdict for each in diff.changes if each.verdict != "within noise"}


def test_identical_sessions_are_within_noise(session):
    diffs = [strobe.diff(session(), session()) for _ in range(20)]
    assert sum(each.verdict != "within noise" or bool(changed(each)) for each in diffs) <= 1


def test_a_slowdown_is_found_and_its_node_named(session):
    before, after = session(), session(slowed={"big": 1.26})
    diff = strobe.diff(before, after)
    assert (diff.verdict, changed(diff), diff.warnings) == ("slower", {"big": "slower"}, [])
    assert diff.change_percent == pytest.approx(20, abs=5)
    assert strobe.diff(after, before).verdict == "faster"
    assert strobe.diff(before, after, noise_percent=30).verdict == "within noise"


def test_a_small_nodes_slowdown_is_named_though_the_run_hides_it(session):
    diff = strobe.diff(session(), session(slowed={"small8": 1.3}))
    assert (diff.verdict, changed(diff)) == ("within noise", {"small8": "slower"})


def test_a_slowdown_of_everything_is_no_drift(session):
    assert strobe.diff(session(), session(everything=1.2)).verdict == "slower"


def test_the_yardstick_tells_a_slower_machine_from_a_slower_model(session):
    before = session(yardstick=4000)
    busy = strobe.diff(before, session(everything=1.4, yardstick=5200))
    assert (busy.verdict, changed(busy)) == ("within noise", {})
    assert "the machine itself changed" in busy.warnings[0]
    assert strobe.diff(before, session(everything=1.4, yardstick=4000)).verdict == "slower"
    hidden = strobe.diff(before, session(everything=0.7, slowed={"big": 1.26}, yardstick=3000))
    assert (hidden.verdict, changed(hidden)) == ("slower", {"big": "slower"})


def test_steps_match_by_their_nodes_across_fusions(tmp_path):
    """`mask` is copied into both softmaxes, and must not tie them together."""
    fused = [["p", "bias"], ["s1", "mask"], ["s2", "mask"], ["new"]]
    events = [step(f"map {nodes[0]}", nodes, 5, 100 * at, 50, at) for at, nodes in enumerate(fused)]
    ours = save_strobe(tmp_path / "b.json", [strobe_run(5, 0, 400), *events])
    plain = [(name, "Op", 100) for name in ("p", "bias", "mask", "s1", "s2", "old")]
    diff = strobe.diff(save_ort(tmp_path / "a.json", session_of([plain] * 2)), ours)
    assert sorted((sorted(c.nodes), c.a_us, c.b_us) for c in diff.changes) == [
        (["bias", "p"], 200, 50),
        (["mask", "s1"], 200, 50),
        (["mask", "s2"], 100, 50),
    ]
    assert [[each.nodes for each in side] for side in (diff.only_in_a, diff.only_in_b)] == [
        [["old"]],
        [["new"]],
    ]
    assert any("ONNX Runtime's profiler slows one side" in each for each in diff.warnings)


@pytest.mark.parametrize(
    ("other", "warning"),
    [
        ({"provider": CUDA}, "the devices differ: CPUExecutionProvider and CUDAExecutionProvider"),
        ({"shape": (4, 8)}, "the shapes differ: big gives 1x8 and 4x8"),
        ({"runs": 3}, "with 30 and 3 timed run(s) the spread is unknown"),
    ],
)
def test_a_weak_comparison_is_flagged(session, other, warning):
    assert strobe.diff(session(), session(**other)).warnings[0].startswith(warning)


def test_one_real_run_a_side():
    diff = strobe.diff(public("quadric_2025_a_cpu.json"), public("quadric_2025_a_cpu_repeat.json"))
    assert (diff.verdict, changed(diff), diff.only_in_a, diff.only_in_b) == (
        "within noise",
        {},
        [],
        [],
    )
    assert "with 1 and 1 timed run(s)" in diff.warnings[0]


def test_fail_above_gates_on_slowdowns_alone(session, tmp_path):
    before, after = session(), session(slowed={"big": 1.26})
    failed = strobe_command(tmp_path, "diff", before, after, "--fail-above=10%", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["verdict"]) == (1, "slower")
    passed = strobe_command(tmp_path, "diff", before, after, "--fail-above", "40")
    assert passed.returncode == 0
    assert "Verdict  slower: +" in passed.stdout
    assert not strobe.diff(after, before).exceeds(0)
    assert strobe_command(tmp_path, "diff", before, after, "--fail-above=nan").returncode == 2


def traffic(path, seed, slower=1.0, batches=(1, 2, 8), lengths=(8, 64), runs=120, **facts):
    """Each process has its own speed, and each run some jitter. The requests are the same."""
    requests, noise, program = np.random.default_rng(0), np.random.default_rng(seed), Program()
    program.session("m", **facts)
    speed = slower * noise.lognormal(0, 0.01)
    for _ in range(runs):
        batch, length = int(requests.choice(batches)), int(requests.choice(lengths))
        us = 10 * batch * length * speed * noise.lognormal(0, 0.02)
        program.run("m", {"x": [batch, length]}, [("big", 0.8 * us), ("small", 0.2 * us)])
    return program.save(path)


@pytest.mark.parametrize("lengths", [(8, 64), range(8, 400)], ids=["repeated", "all different"])
def test_a_tenth_is_caught_in_mixed_traffic_and_nothing_else_is(tmp_path, lengths):
    def verdict(seed, slower):
        a = traffic(tmp_path / "a.json", 2 * seed, lengths=lengths)
        return strobe.diff(
            a, traffic(tmp_path / "b.json", 2 * seed + 1, slower, lengths=lengths)
        ).verdict

    assert {verdict(seed, 1) for seed in range(10)} == {"within noise"}
    assert {verdict(seed, 1.1) for seed in range(10)} == {"slower"}


def test_so_is_one_in_only_the_long_requests_though_no_shape_comes_twice(tmp_path):
    def program(name, factor):
        made = Program()
        for length in range(100, 200):
            made.run("m", {"x": [1, length]}, [("s", length * (factor if length >= 170 else 1))])
        return made.save(tmp_path / name)

    diff = strobe.diff(program("a.json", 1), program("b.json", 1.5))
    assert (diff.verdict, diff.workloads[0].verdict) == ("slower", "within noise")


def test_another_mix_of_the_same_requests_is_no_change(tmp_path):
    a, b = (
        traffic(tmp_path / "a.json", 0),
        traffic(tmp_path / "b.json", 1, lengths=(8, 8, 8, 8, 64)),
    )
    diff = strobe.diff(a, b)
    assert diff.b.latency_ms["mean"] < 0.7 * diff.a.latency_ms["mean"]
    assert (diff.verdict, changed(diff), len(diff.workloads)) == ("within noise", {}, 6)


def test_other_batches_are_compared_for_each_item(tmp_path):
    a = traffic(tmp_path / "a.json", 0, batches=[1], threads=1, options={"fusion": "1"})
    b = traffic(tmp_path / "b.json", 1, 0.5, batches=[16], threads=4, options={"fusion": "1"})
    diff = strobe.diff(a, b)
    assert (diff.verdict, diff.per_item, diff.change_percent) == (
        "faster",
        True,
        pytest.approx(-50, abs=2),
    )
    assert [(each.name, each.a, each.b) for each in diff.settings] == [("threads", "1", "4")]
    assert diff.warnings[0] == "the settings differ: threads is 1 and 4"
    assert "compared for each item" in diff.warnings[1]


def test_shapes_that_only_one_side_has_are_left_out(tmp_path):
    diff = strobe.diff(
        traffic(tmp_path / "a.json", 0), traffic(tmp_path / "b.json", 1, lengths=(8, 500))
    )
    assert (diff.verdict, len(diff.workloads)) == ("within noise", 3)
    assert "runs have their shapes on the other side" in diff.warnings[0]


def test_a_model_with_few_shapes_in_common_keeps_its_share(tmp_path):
    def program(name, us, widths):
        made = Program()
        for width in widths:
            made.run("det", {"x": [1, 4]}, [("d", us)])
            made.run("rec", {"x": [1, width]}, [("r", 100)])
        return made.save(tmp_path / name)

    diff = strobe.diff(program("a.json", 100, range(20)), program("b.json", 50, range(18, 38)))
    assert diff.change_percent == pytest.approx(-25)


def test_each_model_is_compared_with_itself(tmp_path):
    def program(name, times):
        made = Program()
        for model, us in list(times.items()) * 12:
            made.run(model, {"x": [1, 4]}, [("Conv.3", us), (f"only {model}", 1), (model, 1)])
        return made.save(tmp_path / name)

    a = program("a.json", {"det": 1000, "rec": 100, "old": 5})
    diff = strobe.diff(a, program("b.json", {"rec": 150, "det": 1000}))
    assert [(each.name, each.verdict) for each in diff.sessions] == [
        ("det", "within noise"),
        ("rec", "slower"),
    ]
    assert (diff.changes[0].model, changed(diff)) == ("rec", {"Conv.3": "slower"})
    assert diff.warnings == ["only A ran old, which the verdict leaves out"]
    with pytest.raises(strobe.StrobeError, match="no model in common"):
        strobe.diff(a, program("c.json", {"other": 1}))
