"""What is in dist/, without installing it."""

import json
import re
import shutil
import sys
import tarfile
import zipfile

import pefile
import pytest
from released import (
    ARM,
    DIST,
    LINUX,
    ROOT,
    TARGETS,
    WINDOWS,
    WORK,
    needs,
    only,
    ort_headers,
    run,
    version,
    wheel_for,
)

from lint import tidy
from release import contents


def declared():
    headers = "".join(file.read_text() for file in (ROOT / "include/strobe").glob("*.h"))
    return {
        "CreateEpFactories",
        "ReleaseEpFactory",
        *re.findall(r"^STROBE_API .*?(\w+)\(", headers, re.M),
    }


@pytest.mark.parametrize("platform", TARGETS)
def test_each_wheel_is_small_clean_and_of_the_one_version(platform):
    wheel = wheel_for(platform)
    assert contents.faults(wheel) == []
    assert wheel.name.split("-")[1] == version()
    with zipfile.ZipFile(wheel) as archive:
        (library,) = [archive.read(n) for n in archive.namelist() if n.endswith((".so", ".dll"))]
    with tarfile.open(only("*.tar.gz")) as sdist:
        commit = sdist.extractfile(f"onnxruntime_ep_strobe-{version()}/COMMIT").read().strip()
    assert version().encode() + b"\0" in library
    assert commit + b"\0" in library
    assert str(ROOT).encode() not in library


@pytest.mark.parametrize("platform", [LINUX, ARM])
def test_linux_libraries_need_only_an_old_glibc_and_hide_their_runtime(platform, tmp_path):
    shown = run(sys.executable, "-m", "auditwheel", "show", wheel_for(platform)).stdout
    (glibc,) = re.findall(r'platform tag: "manylinux_2_(\d+)_\w+"', " ".join(shown.split()))[:1]
    assert int(glibc) <= 28
    shutil.unpack_archive(wheel_for(platform), tmp_path, "zip")
    (library,) = tmp_path.rglob("*.so")
    dynamic = run("readelf", "--dynamic", library).stdout
    assert set(re.findall(r"NEEDED.*\[([\w+]+)", dynamic)) <= {
        "libc",
        "libm",
        "libpthread",
        "libdl",
        "ld",
    }
    assert "NODELETE" in dynamic
    symbols = [
        line.split() for line in run("readelf", "--dyn-syms", "-W", library).stdout.splitlines()
    ]
    assert {row[7] for row in symbols if len(row) == 8 and row[6].isdigit()} == declared()


def test_the_windows_library_needs_only_the_system_and_exports_only_the_api():
    with zipfile.ZipFile(wheel_for(WINDOWS)) as archive:
        library = pefile.PE(data=archive.read("onnxruntime_ep_strobe/onnxruntime_ep_strobe.dll"))
    assert {each.name.decode() for each in library.DIRECTORY_ENTRY_EXPORT.symbols} == declared()
    needed = {each.dll.decode().lower() for each in library.DIRECTORY_ENTRY_IMPORT}
    assert {name for name in needed if not name.startswith("api-ms-win-")} == {"kernel32.dll"}


def test_the_same_commit_gives_the_same_bytes_from_another_folder(tmp_path):
    """The folder also has another length, and files with other times."""
    assert run("git", "status", "--porcelain", cwd=ROOT).stdout == "", "commit, then ./dev wheels"
    run("git", "clone", "--quiet", ROOT, clone := tmp_path / "another clone")
    run(sys.executable, "-m", "tools.release.wheels", f"--version={version()}", cwd=clone)
    files = [file for file in (clone / "dist").rglob("*") if file.is_file()]
    assert len(files) == 1 + 2 * len(TARGETS)
    different = [
        f.name
        for f in files
        if f.read_bytes() != (DIST / f.relative_to(clone / "dist")).read_bytes()
    ]
    assert different == []


def core_tests(platform):
    """Built beside that platform's library, from the same objects."""
    variables, build = TARGETS[platform].environment(), WORK / platform
    cmake = (sys.executable, "-m", "cmake")
    run(*cmake, build, "-DSTROBE_GOOGLETEST_SOURCE=/usr/src/googletest", env=variables)
    run(*cmake, "--build", build, "--target", "strobe_core_tests", env=variables)
    return build / "tests/core/strobe_core_tests"


def check_gtest(printed):
    assert int(re.search(r"PASSED  \] (\d+) tests", printed)[1]) > 20


@needs("/usr/src/googletest", "/usr/bin/qemu-aarch64", "/usr/aarch64-linux-gnu/lib/libc.so.6")
def test_the_cores_tests_pass_on_arm_under_qemu():
    check_gtest(
        run(
            "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", core_tests(ARM), "--gtest_brief=1"
        ).stdout
    )


def test_clang_tidy_passes_on_the_code_for_windows(tmp_path):
    """Zig knows where its headers are, and clang-tidy must be told."""
    target = TARGETS[WINDOWS]
    zig = target.environment()["STROBE_ZIG"]
    listing = run(zig, "c++", "-target", target.triple, "-E", "-v", "-xc++", "/dev/null").stderr
    folders = (
        listing.partition("<...> search starts here:")[2].partition("End of search")[0].split()
    )
    commands = json.loads((WORK / WINDOWS / "compile_commands.json").read_text())
    core = next(each["command"] for each in commands if "unity_base" in each["file"]).split()
    flags = [f"-isystem{core[i + 1]}" for i, word in enumerate(core) if word == "-isystem"]
    flags += [word for word in core if word.startswith("-D")]
    flags += [f"-D{macro}" for macro in re.findall(r"-D ?(_LIBCPP_\S+)", listing)]
    flags += [f"-isystem{folder}" for folder in folders]
    flags += [
        "--target=x86_64-w64-windows-gnu",
        "-nostdinc",
        "-std=c++20",
        f"-I{ROOT}/src",
        f"-I{ROOT}/include",
    ]
    flags += [f"-isystem{ort_headers()}"]
    sources = sorted(ROOT.glob("*/*/windows/*.cpp"))
    entries = [
        {"directory": str(ROOT), "file": str(f), "arguments": ["clang++", *flags, str(f)]}
        for f in sources
    ]
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))
    assert len(sources) > 3
    assert tidy.tidy(tmp_path, sources) is None
