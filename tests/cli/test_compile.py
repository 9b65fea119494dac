"""`strobe compile`, and the other commands on what it makes."""

import json
import shutil

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from command import profile_json, strobe_command
from compiled import sampler, sampler_feeds, stack
from harness import (
    DEVICE,
    assert_close,
    normal,
    on_ort,
    on_strobe,
    parse,
    plans_built,
    with_fallback,
)


def compile_json(folder, model, *arguments):
    onnx.save(model, folder / "m.onnx")
    result = strobe_command(folder, "compile", "m.onnx", "--json", f"--device={DEVICE}", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.both_devices
def test_it_warms_the_sizes_that_are_given_and_profile_names_the_users_nodes(tmp_path):
    made = compile_json(tmp_path, sampler(), "--output=out/fast.onnx", "--dim=side=8")
    assert made["warm_up_shapes"] == "batch=1,side=8"
    assert made["declined"][0]["node"] == "declined"
    assert sorted(file["path"] for file in made["files"]) == sorted(
        map(str, tmp_path.glob("out/*"))
    )
    session, feeds = with_fallback(made["output"]), sampler_feeds()[0]
    before = plans_built(session)
    assert_close(session.run(None, feeds), on_ort(sampler()).run(None, feeds))
    assert plans_built(session) == before

    report = profile_json(tmp_path, "out/fast.onnx", "--dim=side=8")
    assert {"conv", "small"} <= {node for step in report["steps"] for node in step["nodes"]}
    assert not any("model" in each for each in report["warnings"] if "Binarizer" not in each)


def test_it_needs_no_sizes_and_can_make_one_file(tmp_path):
    made = compile_json(tmp_path, stack(64), "-o", "one.onnx", "--embed")
    assert (made["warm_up_shapes"], len(made["files"])) == ("", 1)
    feeds = {"h0": normal(5, 64)}
    assert_close(on_strobe(made["output"]).run(None, feeds), on_ort(stack(64)).run(None, feeds))
    result = strobe_command(tmp_path, "check", "one.onnx")
    assert (result.returncode, "the model that it was made from" in result.stderr) == (2, True)


NUMBERS = ", ".join(map(str, normal(64).tolist()))
LOOP = """y = Loop(trips, "", x) <body = b (int64 i, bool on, float[?, 64] h) =>
    (bool still, float[?, 64] next) { still = Identity(on) %s next = Mul(h, w) }>"""


@pytest.mark.parametrize(
    "nodes",
    [
        LOOP % f"w = Constant<value = float[64] {{{NUMBERS}}}>()",
        LOOP % f"w = Constant<value_floats = [{NUMBERS}]>()",
        LOOP % "w = Neg(outer)",
        "eight = Constant<value = float8e4m3fn[1] {56}>() r = Relu(x) "
        + (LOOP % "w = Cast<to=1>(eight)").replace(", x)", ", r)"),
        f"""on = Greater(trips, trips) y = If(on) <
            then_branch = a () => (float[64] t) {{ t = ai.onnx.ml.Binarizer(outer) }},
            else_branch = b () => (float[64] e) {{
                e = Constant<value = float[64] {{{NUMBERS}}}>() }}>""",
    ],
    ids=["own", "listed", "outer", "float8", "output"],
)
def test_bodies_keep_the_weights_that_ort_alone_would_lose(tmp_path, nodes):
    model = parse(f"(float[n, 64] x) => (y) {{ {nodes} }}", trips=np.int64(3), outer=normal(64))
    session = with_fallback(compile_json(tmp_path, model, "-o", "c.onnx")["output"])
    feeds = {"x": normal(2, 64)}
    assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))
    assert any(part["runs"] for part in strobe.inspect(session)["partitions"])


def test_weights_that_are_also_inputs_are_stored_once_and_versions_do_not_collide(tmp_path):
    model = stack(layers=1)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w0", 1, [256, 256]))
    first = compile_json(tmp_path, model, "-o", "m.v1")
    compile_json(tmp_path, stack(64), "-o", "m.v2")
    assert sum(file["bytes"] for file in first["files"]) < 1.1 * model.ByteSize()
    feeds = {"h0": normal(2, 256)}
    assert_close(on_strobe(first["output"]).run(None, feeds), on_ort(model).run(None, feeds))


def test_a_source_with_external_data_in_linked_files_is_not_needed_afterwards(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    onnx.save(sampler(), blobs / "m.onnx", save_as_external_data=True, location="m.data")
    for name in ("m.onnx", "m.data"):
        (tmp_path / name).symlink_to(blobs / name)
    result = strobe_command(tmp_path, "compile", "m.onnx", "--device=cpu", "-o", "c.onnx")
    assert result.returncode == 0, result.stderr
    shutil.rmtree(blobs)
    feeds = sampler_feeds()[1]
    outputs = with_fallback(tmp_path / "c.onnx").run(None, feeds)
    assert_close(outputs, on_ort(sampler()).run(None, feeds))


def test_an_exporters_modules_are_kept(tmp_path):
    model = stack(64, layers=1)
    for node in model.graph.node:
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'encoder.fc', 'op']")
    session = on_strobe(compile_json(tmp_path, model, "-o", "c.onnx")["output"])
    with strobe.profile(session) as recording:
        session.run(None, {"h0": normal(2, 64)})
    assert "/encoder/fc" in json.dumps(recording.summary().to_dict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "m.onnx"], "would overwrite m.onnx"),
        (["-o", "m.data"], "would overwrite m.data"),
        (["-o", "m.ort"], "ends in .onnx"),
        (["-o", "."], "is a folder"),
        (["-o", "m.onnx/inside.onnx"], "cannot write"),
        (["-o", "old.onnx", "--dim=sides=8"], "no dimension 'sides'"),
        (["-o", "old.onnx", "--strict"], "declined 1 node"),
        (["-o", "old.onnx", "--option=warm_up_shapes=batch=1"], "add side=N"),
    ],
)
def test_a_failure_is_one_message_and_loses_nothing(tmp_path, arguments, message):
    onnx.save(sampler(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    for name in ("old.onnx", "old_strobe.bin"):
        (tmp_path / name).write_text("earlier")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    result = strobe_command(tmp_path, "compile", "m.onnx", "--device=cpu", *arguments)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, message in line) == (2, True), line
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
