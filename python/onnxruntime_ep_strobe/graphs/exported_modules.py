"""The modules of a model's nodes, as PyTorch's dynamo exporter notes them."""

import re

from ..names import path_of
from .model import Graph


def exported_modules(graph: Graph) -> dict[str, str]:
    """Paths such as `/encoder/layers.0`, for the nodes that have the metadata."""
    modules = {}
    for node in graph.nodes:
        noted = {entry.key: entry.value for entry in node.proto.metadata_props}
        # Both list the qualified names of the modules from the outermost, and then the call's own.
        scopes = re.findall(r"['\"](.*?)['\"]", noted.get("pkg.torch.onnx.name_scopes", ""))
        if not scopes and "namespace" in noted:
            scopes = [each.partition(": ")[0] for each in noted["namespace"].split("/")]
        if scopes:
            modules[node.name] = path_of(scopes[-2]) if len(scopes) > 1 else ""
    return modules
