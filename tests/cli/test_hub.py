"""hf:// addresses, against a stand-in for the hub on this machine."""

import hashlib
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import onnx
import pytest

from command import strobe_command
from harness import normal, parse

COMMITS = {"main": "a" * 40, "v1": "b" * 40, "refs/pr/2": "b" * 40}


def files_of(folder, width, constants):
    """A model with a weight and so many of its Constants in files of their own."""
    model = parse(
        f"""(float[1, {width}] x, bool go) => (y) {{
            c = Constant() a = MatMul(x, w) b = MatMul(a, c)
            y = If(go) <then_branch = t () => (p) {{ d = Constant() p = MatMul(b, d) }},
                        else_branch = e () => (q) {{ q = Neg(b) }}>
        }}""",
        w=normal(width, width),
    )
    for node in (model.graph.node[0], model.graph.node[-1].attribute[0].g.node[0]):
        value = onnx.numpy_helper.from_array(normal(width, width, seed=1), node.output[0])
        node.attribute.append(onnx.helper.make_attribute("value", value))
    if constants == 1:  # Only raw data is moved out, so the branch's stays.
        node.attribute[0].t.CopyFrom(
            onnx.helper.make_tensor("d", 1, value.dims, normal(width, width))
        )
    folder.mkdir()
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, **apart)
    assert len(list(folder.iterdir())) == 2 + constants
    return {f"onnx/{path.name}": path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    trees = {
        COMMITS["main"]: files_of(root / "a", 16, 1),
        COMMITS["v1"]: files_of(root / "b", 24, 2),
    }
    trees[COMMITS["main"]]["alone.onnx"] = trees[COMMITS["main"]]["onnx/m.onnx"]

    class Hub(BaseHTTPRequestHandler):
        def answer(self, status, headers, body=b""):
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def do_GET(self):
            parts = re.fullmatch(r"/owner/(\w+)/resolve/([^/]+)/(.+)", self.path)
            if parts is None or parts[1] != "repo":
                is_gated = parts is not None and parts[1] == "gated"
                return self.answer(
                    401, {"X-Error-Code": "GatedRepo" if is_gated else "RepoNotFound"}
                )
            commit = COMMITS.get(unquote(parts[2]), parts[2])
            if commit not in trees:
                return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
            if (body := trees[commit].get(parts[3])) is None:
                return self.answer(404, {"X-Error-Code": "EntryNotFound"})
            tag = hashlib.sha256(body).hexdigest()
            return self.answer(200, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'}, body)

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def _use_the_stand_in(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("address", "width"),
    [
        ("hf://owner/repo/onnx/m.onnx", 16),
        ("hf://owner/repo@v1/onnx/m.onnx", 24),
        ("HF://owner/repo@refs/pr/2/onnx/m.onnx", 24),
        ("hf://owner/repo/onnx/m.onnx@v1", 24),
    ],
)
def test_check_reads_a_revision_and_its_external_data_through_links(tmp_path, address, width):
    result = strobe_command(tmp_path, "check", address, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["inputs"]["x"] == [1, width]
    assert {path.is_symlink() for path in tmp_path.glob("home/hub/*/snapshots/*/onnx/*")} == {True}


def test_a_session_takes_an_address_and_then_needs_no_network(monkeypatch):
    code = """
import numpy as np, onnxruntime_ep_strobe as strobe
session = strobe.session("hf://owner/repo@v1/onnx/m.onnx", "cpu", strict=True)
print(session.run(None, {"x": np.ones((1, 24), "f"), "go": np.array(True)})[0].shape)"""
    for offline in "01":
        monkeypatch.setenv("HF_HUB_OFFLINE", offline)
        assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(1, 24)\n"


def error_of(folder, address, **variables):
    result = strobe_command(folder, "profile", address, **variables)
    assert result.returncode == 2
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://owner/other/m.onnx", "there is no such repository, or it is private"),
        ("hf://owner/gated/m.onnx", "it is gated"),
        ("hf://owner/repo@v2/m.onnx", "it has no revision 'v2'"),
        ("hf://owner/repo/m.onnx", "m.onnx from hf://owner/repo: it has no such file at 'main'"),
        ("hf://owner/repo/alone.onnx", "cannot download c from hf://owner/repo"),
    ],
)
def test_the_real_cause_is_named(tmp_path, address, message):
    assert message in error_of(tmp_path, address)


def test_so_is_being_offline_and_a_cache_that_cannot_be_written(tmp_path):
    address = "hf://owner/repo/onnx/m.onnx"
    assert "unset HF_HUB_OFFLINE" in error_of(tmp_path, address, HF_HUB_OFFLINE="1")
    (tmp_path / "file").touch()
    assert "HF_HOME" in error_of(tmp_path, address, HF_HOME=str(tmp_path / "file"))
