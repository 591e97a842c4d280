"""Facts must hold of the values that the code really computes."""

import ast
import itertools
import random
import textwrap

import pytest
import torch

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.infer import Facts
from rewriter.analysis.facts.sizes import Size, combine, never_negative
from rewriter.analysis.project import Project
from rewriter.source.text import Source


def returned(body, signature="x, y"):
    text = f"import torch\ndef f({signature}):\n" + textwrap.indent(body, "    ")
    module = Project(None).open(Source(text))
    statement = module.nodes(ast.Return)[-1]
    return Facts(module, statement).of(statement.value), text


EXPRESSIONS = """
x + y; x[0]; x[:, 1]; x[None, :, 1:]; x[..., 0]; x.t(); x.T; x @ x.t(); x.sum(); x.sum(1)
x.mean(-1, keepdim=True); x.max(0).values; x.max(0)[1]; x.argmax(1); x.flatten(); x.view(-1)
x.reshape(m, n); x.unsqueeze(1); x[None].permute(2, 0, 1); x > y; x.long(); x / 2; x.long() / 2
torch.zeros(n, 2 * m); x.new_ones((m,)); torch.arange(n); torch.full((n,), 1); torch.eye(n)
torch.stack([x, x], 1); torch.outer(y, y); x[torch.arange(n)]; torch.where(x > 0, x, y)
torch.nn.functional.pad(x, (1, 2)); (x > 0).sum(0); torch.tensor([[1, 2]]); x.softmax(1)
"""


@pytest.mark.parametrize(
    "expression", [e.strip() for e in EXPRESSIONS.strip().replace("\n", ";").split(";")]
)
def test_inferred_shape_and_dtype_match_a_run(expression):
    body = f"n, m = x.size()\n(k,) = y.size()\nreturn {expression}, n, m, k"
    whole, text = returned(body)
    fact, *dims = whole.items
    scope = {}
    exec(text, scope)
    value = scope["f"](torch.randn(3, 5), torch.randn(5))[0]
    assert fact.is_tensor
    assert fact.shape.rank == value.dim()
    sizes = dict(zip((dim.value for dim in dims), (3, 5, 5), strict=True))
    for size, real in zip(fact.shape.dims, value.shape, strict=True):
        assert size.substitute(lambda s: Size.of(sizes.get(Size.of(s), s))).constant in (real, None)
    assert not fact.is_floating or value.is_floating_point()
    assert fact.dtype not in ("int64", "bool") or str(value.dtype) == f"torch.{fact.dtype}"


@pytest.mark.parametrize(
    ("body", "kind", "rank"),
    [
        ("return x", Kind.ANY, None),
        ("n = x.shape[0]\nreturn x", Kind.SHAPED, None),
        ("n = x.size(0)\nreturn x", Kind.TENSOR, None),
        ("a, b, c = x.shape\nreturn x", Kind.SHAPED, 3),
        ("assert x.dim() == 2\nreturn x", Kind.TENSOR, 2),
        ("if x.dim() != 4:\n    raise ValueError\nreturn x", Kind.TENSOR, 4),
        ("if y:\n    a, b = x.size()\nreturn x", Kind.TENSOR, None),
        ("if torch.is_tensor(x):\n    x.size(0)\nreturn x", Kind.ANY, None),
        ("a, b = x.size()\nx.unsqueeze_(0)\nreturn x", Kind.TENSOR, None),
        ("a, b = x.size()\nif y:\n    x = x[0]\nreturn x", Kind.TENSOR, None),
    ],
)
def test_only_code_that_must_have_run_shows_a_rank(body, kind, rank):
    fact, _ = returned(body)
    assert (fact.kind, fact.shape.rank) == (kind, rank)


def test_annotations():
    assert returned("return x", "x: torch.Tensor")[0].is_tensor
    assert returned("return x[0]", "x: list[torch.Tensor]")[0].is_tensor
    assert not returned("return x", "x: torch.Tensor = None")[0].is_tensor


def random_size(rng, depth):
    if depth == 0:
        return Size.of(rng.choice(["s1", "s2", "n1", 1, 2, 3]))
    operator = rng.choice(["+", "+", "-", "*", "//", "%", "min", "max"])
    left, right = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    if operator in ("//", "%") and right.constant == 0:
        return left
    size = combine(operator, [left, right])
    plain = (
        f"{operator}({left}, {right})" if operator.isalpha() else f"({left}) {operator} ({right})"
    )
    for point in POINTS:
        if (value := evaluate(plain, point)) is not None:
            assert evaluate(size, point) == value, plain
    return size


POINTS = [
    dict(zip(("s1", "s2", "n1"), p, strict=True))
    for p in itertools.product((0, 1, 5), (0, 2), (-3, 0, 4))
]


def evaluate(size, point):
    try:
        return eval(str(size), {}, point)
    except ZeroDivisionError:
        return None


def test_sizes_keep_their_value_and_proofs_are_true():
    rng, proved = random.Random(0), 0
    for _ in range(300):
        size, known = random_size(rng, 2), random_size(rng, 1)
        if never_negative(size, [known]):
            proved += 1
            values = [
                evaluate(size, p)
                for p in POINTS
                if (evaluate(known, p) or 0) >= 0 and evaluate(known, p) is not None
            ]
            assert all(value is None or value >= 0 for value in values), (str(size), str(known))
    assert proved > 50
