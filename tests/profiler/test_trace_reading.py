"""Traces as they really arrive: saved again by other tools, damaged, or not traces at all."""

import gzip
import json
import os
import random
import re
from pathlib import Path

import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from harness import normal, parse
from synthetic import CUDA, as_ort_writes, event, model_run, node, save_ort, session_of

TRACES = Path(__file__).with_name("traces")
RUN = [("/é/a", "MatMul", 40), ("/é/b", "Relu", 10)]
EVENTS = session_of([RUN] * 3)
CLEAN = as_ort_writes(EVENTS)


def read(folder, content):
    path = folder / "trace.json"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return strobe.report(path)


def times(report):
    return {step.name: step.median_us for step in report.steps}


def indented(text, **how):
    return json.dumps(json.loads(text), indent=4, **how)


FORMS = {
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "UTF-16 from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "indented": indented,
    "sorted keys": lambda text: indented(text, sort_keys=True),
    "one line": lambda text: text.replace("\n", ""),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "blank lines": lambda text: "\n" * 300_000 + text + "\n\n",
}
FORMS_OF_AN_ARRAY = {
    "a wrapper": lambda text: f'{{"a": {{"b": [1]}}, "traceEvents": {text}, "z": "ns"}}',
    "an event on each line": lambda text: "\n".join(map(json.dumps, json.loads(text))),
    "a last comma": lambda text: text.replace("\n]", ",\n]"),
}


@pytest.mark.parametrize("form", [*FORMS, *FORMS_OF_AN_ARRAY])
def test_each_form_gives_the_clean_files_result(tmp_path, form):
    clean = read(tmp_path, CLEAN)
    assert (clean.runs, times(clean), clean.warnings) == (3, {"/é/a": 40, "/é/b": 10}, [])
    assert read(tmp_path, (FORMS | FORMS_OF_AN_ARRAY)[form](CLEAN)).to_dict() == clean.to_dict()
    if form in FORMS:
        ours = (TRACES / "format1_simulated_gpu.json").read_text()
        assert read(tmp_path, FORMS[form](ours)).to_dict() == read(tmp_path, ours).to_dict()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_events_across_the_edges_of_reads(tmp_path, encoding):
    long_name = "😀" * 200_000
    text = as_ort_writes(session_of([[*RUN, ('q"', "Abs", 2)]] * 1500 + [[(long_name, "Neg", 1)]]))
    report = read(tmp_path, text.encode(encoding))
    assert [(step.name, step.runs) for step in report.steps] == [
        ("/é/a", 1499),
        ("/é/b", 1499),
        ('q"', 1499),
        (long_name, 1),
    ]


def test_a_file_cut_anywhere_keeps_its_whole_runs(tmp_path):
    content = CLEAN.encode()
    run_ends = [found.end() for found in re.finditer(rb'"model_run","args" : \{\}\}', content)]
    for size in range(run_ends[0], len(content) - 1, 7):
        report = read(tmp_path, content[:size])
        assert report.runs == sum(end <= size for end in run_ends)
        assert times(report) == {"/é/a": 40, "/é/b": 10}
        assert "cut short" in report.warnings[0]


def test_the_warning_says_what_a_cut_lost(tmp_path):
    assert read(tmp_path, CLEAN[:-30]).warnings == [
        "the file is cut short after 9 events; all that followed is lost",
        "2 event(s) of 0.050 ms belong to no complete run, and are left out",
    ]
    first = read(tmp_path, CLEAN[: CLEAN.index("model_run")])
    assert (first.runs, first.latency_ms["median"]) == (1, 0.051)
    assert "the only run is unfinished" in first.warnings[1]


def test_a_gzip_file_that_is_cut_short(tmp_path):
    packed = gzip.compress(as_ort_writes(session_of([RUN] * 500)).encode())
    report = read(tmp_path, packed[: len(packed) // 2])
    assert 100 < report.runs < 400
    assert "cut short" in report.warnings[0]


@pytest.mark.parametrize("damage", ['"dur" :4\0\0', '"dur" :-40', '"dur" :1e99', '"dur" :null'])
def test_a_damaged_event_is_skipped_and_located(tmp_path, damage):
    before, _, after = CLEAN.rpartition('"dur" :40')
    report = read(tmp_path, before + damage + after)
    assert (report.runs, {s.name: s.runs for s in report.steps}) == (3, {"/é/a": 1, "/é/b": 2})
    start = before.encode().rindex(b'{"cat"')
    assert report.warnings == [
        f"1 damaged event(s) were skipped, the first at byte {start}; their time is missing"
    ]


def test_two_traces_in_one_file(tmp_path):
    report = read(tmp_path, CLEAN + CLEAN)
    assert report.runs == 3
    assert "goes on after the trace's end" in report.warnings[0]


def test_names_that_ort_does_not_escape(tmp_path):
    names = ['a"b\\q', "two\nlines\t", '"}},{', "end\\"]
    model = parse("(float[4] x) => (y) { a = Exp(x) b = Abs(a) c = Neg(b) y = Sin(c) }")
    for each, name in zip(model.graph.node, names, strict=True):
        each.name = name
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "p")
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    for _ in range(2):
        session.run(None, {"x": normal(4)})
    onnx.save(model, tmp_path / "m.onnx")
    report = strobe.report(path := session.end_profiling(), model=tmp_path / "m.onnx")
    assert sorted(step.nodes for step in report.steps) == sorted([name] for name in names)
    repaired = (
        "8 event(s) held text that ONNX Runtime had not escaped; they were repaired, and nothing "
        "was lost"
    )
    is_escaped = r"a\"b" in Path(path).read_text()  # As by newer releases.
    assert report.warnings == ([] if is_escaped else [repaired])


def test_args_that_ort_does_not_escape(tmp_path):
    parent = {"parent_name": 'a"b_kernel_time', "op_name": "Add", "note": "[N,3]", "stream": 7}
    events = [
        node('a"b', "Add", 1, 2, CUDA),
        model_run(0, 50),
        event("Kernel", "k", 9, 30, -1, **parent),
    ]
    assert times(strobe.report(save_ort(tmp_path / "t.json", events))) == {'a"b': 30}


def test_orts_cap_on_events(tmp_path):
    told = event("Session", "profile_truncated", 900, 0, dropped_event_count=123)
    assert "dropped 123 later ones" in read(tmp_path, as_ort_writes([*EVENTS, told])).warnings[0]
    # Before 1.31, the only sign is that there are exactly a million.
    filler = ',{"cat":"Node","ph":"X","ts":1,"dur":0}' * (1_000_000 - len(EVENTS))
    assert "reached its cap" in read(tmp_path, CLEAN[:-3] + filler + "]").warnings[0]


REFUSED = {
    "is empty; ONNX Runtime fills a profile only when the session ends": b" \r\n",
    "is empty": b"\xef\xbb\xbf",
    "holds no events": "[]",
    "holds no events of": "[1, 2, 3]",
    "holds 0 runs": as_ort_writes(EVENTS[:1]),
    "is not JSON": b"\x08\x09\x12\x07pytorch",
    "is JSON but no trace: its keys are 'name', 'version'": '{"name": "x", "version": 1}',
    "another tool's trace, with events of the categories 'cpu_op'": json.dumps(
        {"traceEvents": [event("cpu_op", "aten::add", 1, 2)]}
    ),
    "is cut short or damaged before its first event": '[\n{"cat" : "Sess',
    "has format 3, and this Strobe reads up to 2": '{"metadata": {"strobe": {"format": 3}}}',
    "is a damaged gzip file": b"\x1f\x8b" + b"\xff" * 40,
    "nests more than 64 deep": "[" * 1_000_000,
    "holds a number too long": '[{"cat":"Node","ph":"X","ts":1,"dur":1,"pid":' + "1" * 5000 + "}]",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_is_no_trace_gets_its_cause(tmp_path, cause):
    with pytest.raises(strobe.StrobeError, match=f"trace.json.* {re.escape(cause)}"):
        read(tmp_path, REFUSED[cause])


def test_an_endless_value_is_refused_before_it_is_read_whole(tmp_path):
    """The file is damaged after 128 MiB, which only a reader that went on would find."""
    block = gzip.compress(b"a" * 2**20)
    with pytest.raises(strobe.StrobeError, match="a value of more than 64 MiB at byte 1"):
        read(tmp_path, gzip.compress(b'[{"name": "') + block * 128 + b"\x1f\x8b damage")


PIECES = [b'"', b"\\", b"{", b"}", b"[", b"]", b",", b"\0", b"\xff", b"\n", b'{"cat"', b"}}", b"-"]
VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    1e15,
    4e15,
    1e300,
    "",
    "x",
    "-1",
    "nan",
    [],
    [[1]],
    [None],
    {},
]


def with_bytes_changed(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 6)):
        at, other = chance.randrange(len(content)), chance.randrange(len(content))
        new = chance.choice([chance.choice(PIECES), content[other : other + 80], b"99", b""])
        content[at : at + chance.choice([0, 1, 1, 30])] = new
    return bytes(content)


def with_values_changed(content, chance):
    whole, places = json.loads(content), []

    def visit(value):
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                places.append((value, key))
                visit(value[key])

    visit(whole)
    for holder, key in chance.sample(places, chance.randint(1, 12)):
        alike = [each[key] for each, other in places if other == key]
        holder[key] = json.loads(json.dumps(chance.choice(chance.choice([VALUES, alike]))))
    return json.dumps(whole).encode()


@pytest.mark.filterwarnings("error")
def test_any_damage_gives_a_report_or_a_message(tmp_path):
    samples = [CLEAN.encode(), *(path.read_bytes() for path in sorted(TRACES.iterdir()))]
    rounds, reports = int(os.environ.get("STROBE_FUZZ_ROUNDS", 200)), 0
    for seed in range(rounds):
        chance = random.Random(seed)
        change = chance.choice([with_bytes_changed, with_values_changed])
        try:
            report = read(tmp_path, change(chance.choice(samples), chance))
        except strobe.StrobeError:
            continue
        reports += 1
        json.dumps(report.to_dict(), allow_nan=False)
        assert sum(report.split_ms.values()) == pytest.approx(report.latency_ms["median"]), seed
        assert min(report.split_ms.values()) >= 0, seed
        assert strobe.diff(report, report).verdict == "within noise", seed
        if seed % 5 == 0:
            assert "timed by" in str(report)
            assert report.to_html()
    assert reports > rounds / 2
