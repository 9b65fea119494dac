"""RNN, GRU and LSTM."""

import pytest

from harness import assert_close, check, on_ort, on_strobe, plans_built
from recurrent import GATES, network

pytestmark = pytest.mark.both_devices


@pytest.mark.parametrize("op", GATES)
def test_both_directions_with_sequences_of_different_lengths(op):
    check(*network(op, lengths=[2, 4, 1], direction="bidirectional"))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"full": False, "direction": "reverse", "activations": ["Relu"], "clip": 0.8}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.8, "lengths": [0, 4, 2]}),
        ("GRU", {"full": False, "steps": 1, "batch": 1, "hidden": 1}),
        ("LSTM", {"input_forget": 1, "clip": 0.8}),
        (
            "LSTM",
            {
                "direction": "bidirectional",
                "activations": [
                    "HardSigmoid",
                    "Elu",
                    "Softsign",
                    "Affine",
                    "ScaledTanh",
                    "LeakyRelu",
                ],
                "activation_alpha": [0.3, 0.9, 0.1, 0.7, 0.2],
                "activation_beta": [0.4, 0.5, 1.2],
            },
        ),
    ],
)
def test_attributes(op, attributes):
    check(*network(op, **attributes))


def test_batch_first_in_halves():
    """ORT has no such layout, so it gets the transposed problem."""
    model, feeds = network("GRU", direction="bidirectional", dtype="f2")
    y, last = on_ort(model).run(None, feeds)
    model, _ = network("GRU", direction="bidirectional", dtype="f2", layout=1)
    outputs = on_strobe(model).run(
        None, {name: x.swapaxes(0, 1).copy() for name, x in feeds.items()}
    )
    assert_close(outputs, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


def test_any_length_and_batch_take_two_plans():
    shapes = [(4, 3), (7, 2), (2, 5), (60, 4), (60, 4), (60, 4)]
    all_feeds = [network("LSTM", *shape, full=False)[1] for shape in shapes]
    assert plans_built(check(network("LSTM", full=False)[0], *all_feeds)) == 2


def test_a_sequence_longer_than_the_input_is_named():
    model, feeds = network("RNN", lengths=[2, 5, 1])
    with pytest.raises(Exception, match=r"\(RNN\): sequence length 5 .* from 0 to 4"):
        on_strobe(model).run(None, feeds)
