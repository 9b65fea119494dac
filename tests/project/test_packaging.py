"""The native wheel as installed, the sources of its versions, and builds that cannot work."""

import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import onnxruntime as ort
import pytest
from packaging.version import Version

import onnxruntime_ep_strobe as strobe
from harness import on_strobe
from places import ROOT
from release import archives, contents, versions
from tracing import MODEL, record


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    path = tmp_path_factory.mktemp("wheel") / "onnxruntime_ep_strobe-1.0.0-py3-none-linux.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in metadata.files("onnxruntime-ep-strobe"):
            if file.parts[0] != ".." and file.suffix != ".pyc":
                archive.write(file.locate(), file)
    return path


def test_the_wheel_is_small_and_holds_only_its_own(wheel, tmp_path):
    assert contents.faults(wheel) == []
    with zipfile.ZipFile(spoilt := shutil.copy(wheel, tmp_path), "a") as archive:
        archive.writestr("onnxruntime_ep_strobe/libcuda.so.1", bytes(contents.MAX_BYTES))
    stranger, size = contents.faults(Path(spoilt))
    assert "libcuda.so.1" in stranger
    assert "must stay under" in size


def test_the_c_archive_is_the_same_each_time(wheel, tmp_path):
    first, second = (archives.write(wheel, tmp_path / name, 1_700_000_000) for name in "ab")
    assert first.read_bytes() == second.read_bytes()
    shutil.unpack_archive(first, tmp_path, filter="data")
    assert {file.name for file in (tmp_path / "strobe-1.0.0-linux").iterdir()} == {
        *("LICENSE", "cmake", "include", "libonnxruntime_ep_strobe.so")
    }


def test_the_wheel_the_provider_and_a_trace_have_one_version():
    header = record(on_strobe(MODEL)).header
    providers = [each for each in ort.get_ep_devices() if each.ep_name in strobe.get_ep_names()]
    assert header["version"] == strobe.__version__ == metadata.version("onnxruntime-ep-strobe")
    assert {str(Version(each.ep_metadata["version"])) for each in providers} == {header["version"]}
    assert re.fullmatch("[0-9a-f]{40}", header["commit"]) or not (ROOT / ".git").exists()
    abbreviated = re.search(r"\+g([0-9a-f]+)", header["version"])
    assert abbreviated is None or header["commit"].startswith(abbreviated[1])


@pytest.mark.parametrize(
    "given", ["v1.2.0", "1.2.0rc1", "0.1.0.dev53+g2392524f1", "v1.2.0rc2.dev1"]
)
def test_versions_are_in_the_normal_form_of_pep_440(given):
    assert versions.checked(given) == str(Version(given))


@pytest.mark.parametrize(
    "given", ["1.2", "v1.2.0-rc1", "1.02.0", "latest", "1.2.0+mine", "1.2.0\n"]
)
def test_a_bad_version_is_refused_before_anything_is_built(given, tmp_path):
    command = [
        sys.executable,
        "-m",
        "tools.release.wheels",
        f"--version={given}",
        f"--out={tmp_path}",
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "use a form like v1.2.0 or v1.2.0rc1" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("given", "for_ort"),
    [
        ("1.2.0", "1.2.0"),
        ("1.2.0rc1", "1.2.0-rc1"),
        ("1.2.0rc2.dev3+gab1.d20260101", "1.2.0-rc2.dev3+gab1.d20260101"),
        ("1.2.1.dev5+gab1", "1.2.1-dev5+gab1"),
        ("1.2", None),
    ],
)
def test_ort_gets_the_same_version_as_semver(tmp_path, given, for_ort):
    settings = [f"-DSKBUILD_PROJECT_VERSION_FULL={given}", f"-DPROJECT_SOURCE_DIR={ROOT}"]
    command = [sys.executable, "-m", "cmake", *settings, "-P", ROOT / "cmake/version.cmake"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    if for_ort is None:
        assert "use a tag like" in " ".join(result.stderr.split())
    else:
        assert f'"{for_ort}"' in (tmp_path / "generated/version.cpp").read_text()
        assert Version(for_ort) == Version(given)


@pytest.mark.pinned
def test_one_line_sets_the_oldest_onnxruntime(tmp_path):
    assert versions.outdated() == {}, "run ./dev format"
    assert ort.__version__.startswith(versions.oldest_onnxruntime() + ".")
    shutil.copy(ROOT / "README.md", tmp_path)
    text = re.sub(
        r"(cpu = \[.onnxruntime>=1\.)\d+", r"\g<1>77", (ROOT / "pyproject.toml").read_text()
    )
    (tmp_path / "pyproject.toml").write_text(text)
    changes = versions.outdated(tmp_path)
    assert "It needs ORT 1.77 or newer" in changes[tmp_path / "README.md"]
    assert set(re.findall(r"onnxruntime[>=]=(1\.\d+)", changes[tmp_path / "pyproject.toml"])) == {
        "1.77"
    }


@pytest.mark.parametrize(("content", "cause"), [(None, "is missing"), (b"junk", "does not load")])
def test_a_broken_install_says_how_to_mend_it(wheel, tmp_path, content, cause):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    library = tmp_path / "onnxruntime_ep_strobe" / Path(strobe.get_library_path()).name
    library.unlink()
    if content:
        library.write_bytes(content)
    command = [sys.executable, "-m", "onnxruntime_ep_strobe", "profile"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert "pip install --force-reinstall onnxruntime-ep-strobe" in line


def test_a_build_with_no_network_and_no_cached_headers_says_what_to_do(tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        variables |= {"https_proxy": proxy, "XDG_CACHE_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "cmake", ROOT, f"-DPython_EXECUTABLE={sys.executable}"]
        result = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False
        )
    message = " ".join(result.stderr.split())
    assert result.returncode != 0
    assert "Cannot fetch" in message
    assert "-DSTROBE_FETCH_DEPENDENCIES=OFF and point CMAKE_PREFIX_PATH" in message
