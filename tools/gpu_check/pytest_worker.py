"""A pytest plugin for the processes that run the operator suite's tests."""

import os
import sys
from collections.abc import Generator
from itertools import groupby

import pytest

from .nvidia import context_is_broken


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tests-per-file", type=int, help="run only so many, evenly spaced")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if count := config.getoption("--tests-per-file"):
        files = [list(tests) for _, tests in groupby(items, lambda item: item.path)]
        items[:] = [test for tests in files for test in tests[:: -(-len(tests) // count)]]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Ends a worker that would fail every later test, so that pytest starts another."""
    failures = item.session.testsfailed
    result = yield
    if item.session.testsfailed > failures and context_is_broken():
        print(f"CUDA is unusable after {item.nodeid}", file=sys.stderr, flush=True)
        os._exit(1)
    return result
