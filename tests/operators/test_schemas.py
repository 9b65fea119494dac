"""Strobe's claim rules against the installed ORT's schemas, from which ORT fills in defaults."""

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import onnxruntime_ep_strobe as strobe
from block_quantized import layer
from claims import FIRST_OPSET, claimed
from group_query import attention
from harness import normal, on_strobe, parse, with_fallback


def claimed_schemas():
    """With the claim of each. Of the versions up to the first opset, only the last can be met."""
    schemas = sorted(get_all_operator_schema(), key=lambda schema: schema.since_version)
    met = {(s.domain or "ai.onnx", s.name, max(s.since_version, FIRST_OPSET)): s for s in schemas}
    found = [(s, claimed().get(domain, {}).get(op)) for (domain, op, _), s in met.items()]
    return [(schema, claim) for schema, claim in found if claim]


def default_of(attribute):
    default = onnx.AttributeProto.FromString(attribute._default_value)
    return default if default.type else None


def test_no_operator_is_declined_for_an_attribute_that_a_model_need_not_have():
    assert len(claimed_schemas()) > 400
    unknown = [
        (schema.name, schema.since_version, name)
        for schema, claim in claimed_schemas()
        for name, attribute in schema.attributes.items()
        if name not in claim["attributes"] and (attribute.required or default_of(attribute))
    ]
    assert unknown == []


def test_no_operator_needs_more_inputs_or_outputs_than_are_claimed():
    beyond = [
        (schema.name, schema.since_version)
        for schema, claim in claimed_schemas()
        if schema.min_input > (claim["inputs"] or schema.min_input)
        or schema.min_output > (claim["outputs"] or schema.min_output)
    ]
    assert beyond == []


def four_bit_product():
    text, weights, _ = layer(64, 8)
    return parse(f"(float[1, 64] x) => (y) {{ y = {text} }}", **weights), {"x": normal(1, 64)}


MODELS = {"MatMulNBits": four_bit_product, "GroupQueryAttention": lambda: attention([3], 1, 3)}


def schema_of(op):
    return next(schema for schema, _ in claimed_schemas() if schema.name == op)


@pytest.mark.parametrize("op", MODELS)
def test_the_core_of_a_decoder_runs_with_every_default_spelled_out(op):
    model, feeds = MODELS[op]()
    node = model.graph.node[0]
    given = {attribute.name for attribute in node.attribute}
    left = [each for name, each in schema_of(op).attributes.items() if name not in given]
    node.attribute.extend(filter(None, map(default_of, left)))
    session = on_strobe(model)
    session.run(None, feeds)
    assert [part["runs"] for part in strobe.inspect(session)["partitions"]] == [1]


@pytest.mark.parametrize(
    ("op", "name", "value"),
    [
        ("MatMulNBits", "weight_prepacked", 1),
        ("GroupQueryAttention", "causal", 0),
        ("GroupQueryAttention", "sliding_window_cache", 1),
    ],
)
def test_another_value_than_the_default_is_still_declined(op, name, value):
    if name not in schema_of(op).attributes:
        pytest.skip("this ONNX Runtime has no such attribute")
    model, _ = MODELS[op]()
    model.graph.node[0].attribute.append(onnx.helper.make_attribute(name, value))
    try:
        (declined,) = strobe.inspect(with_fallback(model))["declined"]
        assert name in declined["reason"]
    except strobe.StrobeError as error:  # ORT's CPU provider got the node, and refuses it too.
        assert name in str(error)  # noqa: PT017
