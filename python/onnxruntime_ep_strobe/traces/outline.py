"""A model's nodes and how they are joined, as a trace keeps them."""

from dataclasses import dataclass

from .untrusted import Untrusted


@dataclass(slots=True)
class OutlineNode:
    name: str
    op: str
    # The node whose body it is in, if any.
    parent: str
    # The earlier nodes whose results it reads, and whether it reads an input of its graph.
    producers: list[int]
    reads_input: bool


class Outline:
    """The graphs follow one another, the main one first. Each is in topological order."""

    def __init__(self, graphs: list[Untrusted]) -> None:
        self.nodes: list[OutlineNode] = []
        for graph in graphs:
            first = len(self.nodes)
            for at, node in enumerate(graph.children("nodes")):
                sources = node.integers("from")
                self.nodes.append(
                    OutlineNode(
                        node.text("name"),
                        node.text("op"),
                        graph.text("parent"),
                        [first + source for source in sources if 0 <= source < at],
                        -1 in sources,
                    )
                )
