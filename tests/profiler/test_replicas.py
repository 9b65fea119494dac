"""A report of several processes that serve one model."""

import pytest

import onnxruntime_ep_strobe as strobe
from harness import on_strobe
from synthetic import Program
from tracing import MODEL, recording_of, rows


def report_of(folder, **replicas):
    """Each replica is a list of its runs' rows and microseconds for each row."""
    for name, runs in replicas.items():
        program = Program()
        for count, us in runs:
            program.run("m", {"x": [count, 4]}, [("a", count * us)])
        program.save(folder / f"{name}.json")
    return strobe.report(folder, warmup=0)


def slow(report):
    return [each for each in report.findings if each.kind == "slow_replica"]


def test_the_slow_replica_is_named(tmp_path):
    usual = dict.fromkeys("abc", [(2, 100)] * 20)
    report = report_of(tmp_path, **usual, d=[(2, 150)] * 10, e=[(2, 300)] * 10)
    expected = [60 / 85] * 3 + [1.5 * 70 / 90, 3 * 70 / 75]
    assert [each.slowdown for each in report.traces] == pytest.approx(expected)
    (finding,) = slow(report)
    assert finding.title.endswith("e.json is 2.8 times as slow as the others")
    assert finding.at_stake_us == pytest.approx(600 - 600 / 2.8)
    assert "2.80x" in str(report)


def test_other_slow_replicas_are_listed_after_it(tmp_path):
    report = report_of(tmp_path, a=[(2, 100)] * 400, b=[(2, 200)] * 10, c=[(2, 300)] * 10)
    assert "c.json is 3.0 times" in slow(report)[0].title
    assert "b.json (2.0 times)" in slow(report)[0].evidence


def test_a_replica_that_often_loses_its_core_is_slow_whatever_its_median(tmp_path):
    report = report_of(tmp_path, a=[(2, 100)] * 200, b=[(2, 100)] * 34 + [(2, 2100)] * 6)
    assert report.traces[0].median_ms == report.traces[1].median_ms
    assert "b.json is 4.0 times" in slow(report)[0].title


def test_larger_batches_do_not_make_a_replica_slow(tmp_path):
    small, large = [(1, 100)] * 20 + [(8, 100)] * 5, [(1, 100)] * 5 + [(8, 100)] * 20
    report = report_of(tmp_path, a=small, b=large)
    assert [each.slowdown for each in report.traces] == [1, 1]
    assert report.traces[1].median_ms == 8 * report.traces[0].median_ms
    assert slow(report) == []


def test_a_slow_replica_is_found_by_shapes_that_only_it_has(tmp_path):
    report = report_of(tmp_path, a=[(1, 100), (8, 100)] * 5, b=[(2, 200), (3, 200)] * 5)
    assert [each.slowdown for each in report.traces] == [None, 2]
    assert "b.json is 2.0 times" in slow(report)[0].title


@pytest.mark.parametrize(
    "runs",
    [[(2, 900)] * 9, [(64, 900)] * 20, [(2, 120)] * 20, [(2, 100)] * 17 + [(2, 9000)] * 3],
    ids=["too few", "beyond the others' sizes", "slightly", "a few stalls"],
)
def test_weak_evidence_blames_no_replica(tmp_path, runs):
    assert slow(report_of(tmp_path, a=[(2, 100)] * 20, b=runs)) == []


def test_recordings_are_reported_from_their_bytes_under_any_name():
    sent = {
        name: recording_of(on_strobe(MODEL), *[rows(2)] * count).to_bytes()
        for name, count in (("../<b>", 2), ("idle", 0), ("c", 3))
    }
    report = strobe.report(sent)
    assert [(each.path, each.runs) for each in report.traces] == [("../<b>", 2), ("c", 3)]
    assert "idle holds no run" in report.warnings


@pytest.mark.parametrize(
    ("given", "message"),
    [({}, "nothing to report"), ({"a": "a.json"}, "to_bytes"), ({"mine": b"junk"}, "^mine ")],
)
def test_bad_bytes_are_refused_by_name(given, message):
    with pytest.raises(strobe.StrobeError, match=message):
        strobe.report(given)
