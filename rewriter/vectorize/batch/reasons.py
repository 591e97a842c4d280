"""The reasons that several rules give for needing more facts."""

from __future__ import annotations

from torch import fx

from rewriter.vectorize.graph import shown
from rewriter.vectorize.refusal import NeedsFacts


def unknown_rank() -> NeedsFacts:
    return NeedsFacts("the rank of an operand is not known")


def unknown_ranks(node: fx.Node) -> NeedsFacts:
    return NeedsFacts(f"the ranks in {shown(node)} are not known")


def unknown_index_rank(node: fx.Node) -> NeedsFacts:
    return NeedsFacts(f"the rank of an index in {shown(node)} is not known")


def cannot_broadcast(node: fx.Node) -> NeedsFacts:
    return NeedsFacts(f"{shown(node)} cannot be broadcast as it stands")
