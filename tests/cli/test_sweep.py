"""`strobe sweep`."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import onnx
import pytest

from command import STROBE, strobe_command
from tracing import MODEL


@pytest.fixture
def sweep(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    return lambda *flags: strobe_command(
        tmp_path, "sweep", "m.onnx", "--runs=3", "--warmup=1", *flags
    )


def test_each_combination_is_a_row_and_a_failure_stops_nothing(sweep, tmp_path):
    result = sweep(
        "--vary", "n=100000000000; 4", "--vary=Provider=Strobe,cpu", "--json", "--html=s.html"
    )
    assert result.returncode == 0
    found = json.loads(result.stdout)
    rows = found["rows"]
    assert [each["settings"] for each in rows] == [
        {"n": n, "provider": provider} for n in (10**11, 4) for provider in ("Strobe", "cpu")
    ]
    assert ["does not fit in memory" in (each["failure"] or "") for each in rows] == [
        True,
        True,
        False,
        False,
    ]
    assert [each["peak_bytes"] for each in rows] == [None, None, 2 * 4 * 32 * 4, None]
    for each in rows[2:]:
        assert each["items_per_s"] == pytest.approx(4000 / each["latency_ms"]["median"])
        assert each["error"] < 1e-5
    assert rows[2]["error"] > 0
    assert found["best"] == max((2, 3), key=lambda at: rows[at]["items_per_s"])
    assert (tmp_path / "s.html").exists()


def test_no_setting_within_the_bound_is_status_1(sweep):
    result = sweep(
        "--dim=n=2", "--vary=threads=1", "--vary=cpu_isa=auto,mmx", "--max-latency=0.001us"
    )
    assert result.returncode == 1
    assert "over the bound" in result.stdout
    assert "Best     none" in result.stdout
    assert "Failed   threads=1, cpu_isa=mmx: " in result.stdout


def test_a_setting_whose_process_is_killed_is_a_row(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    flags = ["--vary=n=1", "--runs=1000000000", "--json"]
    command = [STROBE, "sweep", "m.onnx", *flags]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")

        def workers():
            started = map(int, children.read_text().split())
            return [
                each
                for each in started
                if b"sweeps.worker" in Path(f"/proc/{each}/cmdline").read_bytes()
            ]

        while not (found := workers()):
            time.sleep(0.05)
        os.kill(found[0], signal.SIGKILL)
        (row,) = json.load(process.stdout)["rows"]
    assert "lack of memory" in row["failure"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["--vary=batch=1,2"],
            "a provider option, or a dimension: the model has n",
        ),
        (["--vary=n=1,024"], "--vary n cannot be '024'"),
        (["--vary=n="], "write it like --vary batch_size=1,8,64"),
        (["--vary=n=1", "--max-latency=soon"], "is not a time"),
        (["--vary=n=" + ",".join(map(str, range(1001)))], "the limit is 1000"),
    ],
)
def test_bad_usage_gets_one_message(sweep, flags, message):
    result = sweep(*flags)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
