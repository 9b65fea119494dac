"""What GitHub's workflows need and actionlint cannot see."""

import os
import re
import runpy
import subprocess

import pytest

from places import ROOT


@pytest.mark.parametrize("name", sorted(f.name for f in ROOT.glob(".github/workflows/*.yml")))
def test_a_workflow_only_calls_dev_and_prepares_its_container_first(name):
    text = (ROOT / ".github/workflows" / name).read_text()
    calls = re.findall(r"\brun: (.*)", text)
    assert {call.split()[0] for call in calls} == {"./dev"}
    assert calls[0].startswith("./dev system") == ("container:" in text)


@pytest.mark.parametrize("on_github", [False, True])
def test_only_on_github_is_another_users_checkout_trusted(monkeypatch, tmp_path, on_github):
    checkout = tmp_path / "checkout"
    subprocess.run(["git", "init", "--quiet", checkout], check=True)
    (checkout / "dev").write_bytes((ROOT / "dev").read_bytes())
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GITHUB_ACTIONS", "true" * on_github)
    runpy.run_path(str(checkout / "dev"))["trust_checkout"]()
    for command in (["status"], ["clone", checkout, tmp_path / "clone"]):
        result = subprocess.run(["git", *command], cwd=checkout, capture_output=True, check=False)
        assert (result.returncode == 0) == on_github, result.stderr
