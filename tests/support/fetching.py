"""Real models for tests, which are skipped where one cannot be had."""

import pytest

import models


def fetch(model):
    try:
        return model()
    except models.MissingModelError as error:
        pytest.skip(str(error))
