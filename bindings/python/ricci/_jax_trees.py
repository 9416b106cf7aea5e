"""Importing this makes a Ragged one of JAX's trees, whose one leaf is its packed values."""

from typing import Any

import jax

from ricci._ragged import Ragged


class _StaticRows:
    """The rows belong to the structure of the tree, so other lengths make JAX trace again."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StaticRows) and bool(self.rows.equals(other.rows))

    def __hash__(self) -> int:
        return memoryview(self.rows).nbytes


jax.tree_util.register_pytree_node(
    Ragged,
    lambda ragged: ((ragged._packed,), _StaticRows(ragged._rows)),
    lambda static, leaves: Ragged._over(leaves[0], static.rows),
)
