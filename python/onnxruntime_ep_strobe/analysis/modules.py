"""The module of each node: as the exporter noted it, from its name, or from the graph's shape."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

from ..names import module_of
from ..traces.outline import Outline, OutlineNode

# Fewer nodes are easier to read one by one.
_MIN_GROUPED = 8
# A tensor that lives for over this share of the graph is a mask or a long skip, and ties no block.
_LONGEST_TIE = 0.25
_MIN_LONG_TIE = 40
_HEAVY = re.compile("Conv|MatMul|Gemm|Attention|LSTM|GRU|RNN")
_KINDS = (
    ("attention", re.compile("Attention|MatMul.* Softmax .*MatMul")),
    ("recurrent", re.compile("LSTM|GRU|RNN")),
    ("conv", re.compile("Conv")),
    ("dense", re.compile("MatMul|Gemm")),
)


def find_modules(outline: Outline, noted: Mapping[str, str]) -> dict[str, str]:
    """For the nodes of an outline. Those of a body are within the node that has it."""
    graphs: dict[str, list[int]] = {}
    for at, node in enumerate(outline.nodes):
        graphs.setdefault(node.parent, []).append(at)
    modules: dict[str, str] = {}
    for parent, members in graphs.items():
        nodes = [outline.nodes[at] for at in members]
        found = [noted.get(node.name, module_of(node.name)) for node in nodes]
        ((commonest, count),) = Counter(found).most_common(1)
        if any(node.name in noted for node in nodes):
            _fill_gaps(outline, members, found, noted)
        elif len(nodes) >= _MIN_GROUPED and 2 * count > len(nodes) and commonest.count("/") < 2:
            blocks = _blocks(outline, members)
            found = [b if own == commonest else own for own, b in zip(found, blocks, strict=True)]
        home = f"{modules.get(parent, module_of(parent))}/{parent.rpartition('/')[2]}"
        for node, module in zip(nodes, found, strict=True):
            has_own = module and module in (noted.get(node.name), module_of(node.name))
            modules[node.name] = home + module if parent and not has_own else module
    return modules


def _fill_gaps(
    outline: Outline, members: list[int], found: list[str], noted: Mapping[str, str]
) -> None:
    """The exporter's optimiser leaves the nodes that it makes without metadata."""
    place = {at: index for index, at in enumerate(members)}
    for index, at in enumerate(members):
        node = outline.nodes[at]
        if node.name not in noted and not found[index] and node.producers:
            found[index] = found[place[max(node.producers)]]


def _blocks(outline: Outline, members: list[int]) -> list[str]:
    """Cuts the graph wherever all its data passes through one node.

    A stretch with branches, such as a residual block, is one block. In a plain chain, a block is a
    heavy operator with what follows it.
    """
    nodes = [outline.nodes[at] for at in members]
    place = {at: index for index, at in enumerate(members)}
    longest = max(_LONGEST_TIE * len(nodes), _MIN_LONG_TIE)
    is_data: list[bool] = []
    last_use = list(range(len(nodes)))
    readers: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        sources = [place[at] for at in node.producers if is_data[place[at]]]
        is_data.append(node.op not in ("Shape", "Size") and (node.reads_input or bool(sources)))
        for source in sources if is_data[-1] else []:
            readers[source].append(index)
    for index, users in enumerate(readers):
        if users and (users[-1] - index <= longest or len(users) <= 2):
            last_use[index] = max(each for each in [index, *users] if each - index <= longest)
    changes = [0] * (len(nodes) + 1)
    for index, last in enumerate(last_use):
        changes[index + 1] += last > index
        changes[max(last, index + 1)] -= last > index
    # How many earlier results are still wanted after each node, beside its own.
    bypassing = list(accumulate(changes))

    stretches: list[list[OutlineNode]] = [[]]
    for index, node in enumerate(nodes):
        stretches[-1].append(node)
        if is_data[index] and not bypassing[index]:
            stretches.append([])
    blocks: list[list[OutlineNode]] = []
    for stretch in filter(None, stretches):
        if not blocks or (_is_heavy(stretch) and _is_heavy(blocks[-1])):
            blocks.append([])
        blocks[-1] += stretch
    if len(blocks) < 2:
        return [""] * len(nodes)
    return [f"/{_kind(block)}.{n}" for n, block in enumerate(blocks) for _ in block]


def _is_heavy(nodes: list[OutlineNode]) -> bool:
    return any(_HEAVY.search(node.op) for node in nodes)


def _kind(block: list[OutlineNode]) -> str:
    ops = " ".join(node.op for node in block[:200])
    return next((kind for kind, pattern in _KINDS if pattern.search(ops)), "block")
