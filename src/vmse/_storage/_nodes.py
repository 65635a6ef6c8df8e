"""A model as a tree of plain values, arrays and nodes. A node is a tag with named fields."""

from collections.abc import Callable
from types import SimpleNamespace as Node  # Pickles hold nodes, so this is no class of vmse's.
from typing import Any

__all__ = ["Node", "map_nodes", "node"]


def node(tag: str, /, **fields: Any) -> Node:
    return Node(tag=tag, fields=fields)


def map_nodes(change: Callable[[Node], Any], tree: Any) -> Any:
    """Applies `change` to every node, innermost first. Nodes lie in nodes and in tuples."""
    if isinstance(tree, Node):
        fields = {key: map_nodes(change, value) for key, value in tree.fields.items()}
        return change(node(tree.tag, **fields))
    if type(tree) is tuple and tree and isinstance(tree[0], Node):
        return tuple(map_nodes(change, item) for item in tree)
    return tree
