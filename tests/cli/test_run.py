"""`strobe run`, on programs that know nothing of Strobe."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

import onnxruntime_ep_strobe as strobe
from command import STROBE, strobe_command
from harness import SANITIZER
from models import MissingModelError, from_hub, minilm
from tracing import MODEL

START = """
import os, sys
import numpy as np
from onnxruntime import InferenceSession

def load():
    return InferenceSession("m.onnx", providers=["CPUExecutionProvider"])

def work(count, session=None):
    session = session or load()
    for _ in range(count):
        session.run(None, {"x": np.ones((2, 64), np.float32)})
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    return lambda code: (tmp_path / "app.py").write_text(START + textwrap.dedent(code))


def recorded(folder, provider="StrobeCpuExecutionProvider"):
    """The runs in each trace, which that provider ran."""
    reports = [strobe.report(path) for path in (folder / "strobe-out").iterdir()]
    assert {step.provider for each in reports for step in each.steps} == {provider}
    return sorted(each.runs for each in reports)


@pytest.mark.parametrize("target", [["app.py"], ["-m", "app"]])
def test_the_program_keeps_its_arguments_streams_and_status(tmp_path, program, target):
    program(
        """
        work(3)
        has_its_path = os.environ["PYTHONPATH"].endswith("mine")
        print(__name__, sys.argv[1:], input(), has_its_path, sys.marked)
        print("its own", file=sys.stderr)
        sys.exit(7)
        """
    )
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/sitecustomize.py").write_text("import sys; sys.marked = True")
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), "mine"]))
    result = subprocess.run(
        [STROBE, "run", "--device=cpu", "--html", "r.html", *target, "--out", "x y", "-h"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        input="typed\n",
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stdout) == (
        7,
        "__main__ ['--out', 'x y', '-h'] typed True True\n",
    )
    assert result.stderr.startswith("its own\nProgram")
    assert "outside all models" in result.stderr
    assert (recorded(tmp_path), (tmp_path / "r.html").exists()) == ([3], True)


@pytest.mark.parametrize(
    ("ending", "status", "has_report"),
    [
        ("os.chdir('/'); sys.stderr.close(); 1 / 0", 1, True),
        ("os._exit(3)", 3, True),
        ("os.kill(os.getpid(), 9)", -9, False),
    ],
)
def test_any_end_leaves_the_trace(tmp_path, program, ending, status, has_report):
    program(f"work(3); {ending}")
    result = strobe_command(tmp_path, "run", "app.py")
    assert (result.returncode, "Latency" in result.stderr) == (status, has_report)
    assert recorded(tmp_path) == [3]


def test_so_does_ctrl_c(tmp_path, program):
    program("work(3); print(flush=True); sys.stdin.read()")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [STROBE, "run", "--device=cpu", "app.py"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A job may ignore it.
        **pipes,
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1].decode()
    assert process.returncode == -signal.SIGINT
    assert said.index("KeyboardInterrupt") < said.index("Latency")
    assert recorded(tmp_path) == [3]


@pytest.mark.skipif(SANITIZER == "thread", reason="it lets no forked child start a thread")
def test_threads_and_child_processes_are_recorded(tmp_path, program):
    program(
        """
        import multiprocessing, subprocess, threading

        if sys.argv[1:]:
            work(5)
        elif __name__ == "__main__":
            for method, count in (("fork", 3), ("spawn", 4)):
                with multiprocessing.get_context(method).Pool(2) as pool:  # It kills its workers.
                    pool.apply(work, [count])
            subprocess.run([sys.executable, "app.py", "child"], check=True)
            untouched = "import sys; assert 'onnxruntime_ep_strobe' not in sys.modules"
            subprocess.run([sys.executable, "-c", untouched], check=True)
            session = load()
            for _ in range(2):
                threading.Thread(target=work, args=(1, session)).start()
        """
    )
    result = strobe_command(tmp_path, "run", "--device=cpu", "--json", "app.py")
    assert (result.returncode, recorded(tmp_path)) == (0, [2, 3, 4, 5])
    assert [(each["model"], each["runs"]) for each in json.loads(result.stderr)["sessions"]] == [
        ("m.onnx", 14)
    ]


def test_a_baseline_on_its_own_providers_pairs_with_strobes_run(tmp_path, program):
    program("work(12); print(load().get_providers())")
    observed = strobe_command(tmp_path, "run", "--observe", "app.py")
    assert (observed.stdout, recorded(tmp_path, "CPUExecutionProvider")) == (
        "['CPUExecutionProvider']\n",
        [12],
    )
    strobe_command(tmp_path, "run", "app.py")
    diff = strobe.diff(*(tmp_path / f"strobe-out/app-{n}.json" for n in (1, 2)))
    assert sorted(sorted(each.nodes) for each in diff.changes) == [["p", "r"], ["y"]]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["app.py", "m.onnx", "strobe-out"]


def test_a_program_that_runs_no_model_leaves_nothing(tmp_path, program):
    program("load()")
    result = strobe_command(tmp_path, "run", "--device=cpu", "app.py")
    assert (result.returncode, list((tmp_path / "strobe-out").iterdir())) == (0, [])
    assert "no Run of a model was recorded" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "there is no absent.py"),
        (["--device=cuda", "app.py"], "device 'cuda' is not available"),
        (["--option", "fusoin=0", "app.py"], "unknown option"),
        (["--out=m.onnx/traces", "app.py"], "cannot write to"),
        (["--html=app.py", "app.py"], "would overwrite app.py"),
    ],
)
def test_bad_usage_starts_nothing(tmp_path, program, arguments, message):
    program("print('started')")
    result = strobe_command(tmp_path, "run", *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def with_and_without_strobe(folder, code):
    """What the program prints each time, and the report."""
    (folder / "app.py").write_text(textwrap.dedent(code))
    plain = subprocess.run([sys.executable, "app.py"], cwd=folder, capture_output=True, check=True)
    ours = strobe_command(folder, "run", "app.py")
    assert ours.returncode == 0, ours.stderr
    report = strobe.report(folder / "strobe-out")
    assert ({step.provider for step in report.steps}, report.declined) == (
        {"StrobeCpuExecutionProvider"},
        [],
    )
    return json.loads(plain.stdout), json.loads(ours.stdout), report


def test_rapidocr(tmp_path):
    expected, found, report = with_and_without_strobe(
        tmp_path,
        """
        import json
        import numpy as np
        from PIL import Image, ImageDraw, ImageFont
        from rapidocr import RapidOCR

        page = Image.new("RGB", (400, 400), "white")
        font = ImageFont.load_default(40)
        ImageDraw.Draw(page).text((20, 20), "Total amount\\n\\n42 euros", "black", font)
        print(json.dumps(RapidOCR()(np.array(page)).txts))
        """,
    )
    assert found == expected == ["Total amount", "42 euros"]
    models = [each.model for each in report.sessions]
    assert [kind in name for kind, name in zip(("det", "cls", "rec"), models, strict=True)] == [
        True
    ] * 3
    assert {step.session for step in report.steps if step.chief == "Conv.3"} == {0, 2}


def test_fastembed(tmp_path):
    repository = "Xenova/all-MiniLM-L6-v2"
    try:
        folder = minilm().parents[1]
        for name in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
            from_hub(repository, f"{name}.json")
    except MissingModelError as error:
        pytest.skip(str(error))
    expected, found, report = with_and_without_strobe(
        tmp_path,
        f"""
        import json
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        name = {repository!r}
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
        model = TextEmbedding(name, "cache", specific_model_path={str(folder)!r})
        texts = ["a cat", "a dog that barks at night", "rain"]
        print(json.dumps([each.tolist() for each in model.embed(texts, batch_size=2)]))
        """,
    )
    assert found == [pytest.approx(each, abs=1e-5) for each in expected]
    assert [(each.model, each.runs) for each in report.sessions] == [("model.onnx", 2)]
    assert sorted(each.inputs["input_ids"][0] for each in report.workloads) == [1, 2]
