"""The verifier's verdicts: what it can find inputs for, lets through, and cannot check."""

import pytest
import torch

from rewriter.verify.job import Admits, Input, Job, Status
from rewriter.verify.verifier import verify

IMPORTS = {"torch": "torch", "F": "torch.nn.functional", "math": "math"}
ROWS = Input(Admits.TENSOR, "(s1, s2)", dtype="f1", device="v1", contiguous=True)
DOUBLING = "y = torch.stack([x[i] * 2 for i in range(len(x))])"


def check(old, new, inputs, results=("y",), **more):
    return verify(Job(old, new, inputs, results, IMPORTS, **more), torch.device("cpu"))


def passes(*args, **more):
    verdict = check(*args, **more)
    assert verdict.status == Status.PASSED, verdict.detail
    return verdict


# Each loop, with its free variables. Nothing is said of their types, ranks or sizes.
VAGUE = {
    "unpacking": (
        "for n in range(len(quads)):\n"
        "    a, b, c, d, e = quads[n]\n"
        "    y[n, 6] = a * d - b * c + e",
        "quads y",
    ),
    "indices from data": (
        "for src, dst, w in zip(sources, targets, weights): y[dst] += w * state[src]",
        "sources targets weights y state",
    ),
    "windows": (
        "for r in range(rows):\n"
        "    for c in range(cols):\n"
        "        patch = image[:, r * step : r * step + side, c * step : c * step + side]\n"
        "        y[:, r, c] = (patch * kernel).sum((1, 2)) + bias",
        "rows cols image step side kernel y bias",
    ),
    "matrix products": (
        "for b in range(len(left)): y[b] = torch.mm(left[b], right[b].t()).diagonal()",
        "left right y",
    ),
    "a helper": (
        "def normal(p, q): return torch.linalg.cross(p[1:], q)\n"
        "for k in range(count): y[k] = normal(first[k], second[k])",
        "count first second y",
    ),
    "a grouped convolution": (
        "for k in range(len(banks)): y[k] = F.conv2d(image, banks[k], stride=step, groups=groups)",
        "banks y image step groups",
    ),
    "a domain": ("for i in range(len(p)): y[i] = math.log(p[i]) / math.sqrt(total)", "p y total"),
    "a dtype and a device": (
        "for i in range(n): y[i] = torch.tensor(i, dtype=precision, device=place)",
        "n y precision place",
    ),
    "a while loop": ("while i < stop:\n    y[i] = x[i + 2] - x[i]\n    i += 1", "i stop y x"),
}


@pytest.mark.parametrize("name", VAGUE)
def test_finds_inputs_with_no_facts_to_go_on(name):
    loop, names = VAGUE[name]
    inputs = dict.fromkeys(names.split(), Input())
    assert passes(loop, loop, inputs).trials >= 20
    assert check(loop, f"{loop}\ny[-1] += 1", inputs).status == Status.DIFFERS


def test_verdicts_are_reproducible():
    first, second = (check(DOUBLING, "y = x * 2.001", {"x": ROWS}) for _ in range(2))
    assert first == second
    assert first.detail.endswith("(x = float32[3, 3]; seed 0)")


def test_reordered_sum_passes_with_its_error():
    old = "y = x.new_zeros(x.shape[1])\nfor row in x.flip(0): y = y + row"
    assert 0 < passes(old, "y = x.sum(0)", {"x": ROWS}).largest_error < 0.05


def test_ill_conditioned_loop_raises_no_false_alarm():
    old = "y = torch.stack([1 / ((row * 3).sum() / 3 - row.sum() + 1e-6) for row in x])"
    new = "y = 1 / ((x / 3).sum(1) * 3 - x.sum(1) + 1e-6)"
    inputs = {"x": Input(Admits.TENSOR, "(s1, s2)", dtype="float32", contiguous=True)}
    passes(old, new, inputs, given=("(x != x.round()).all()",))


def test_huge_entries_do_not_hide_an_error_in_the_others():
    old = "y = torch.stack([F.pad(row, (0, 1), value=-1e9) for row in x])"
    new = "y = F.pad(x + 0.01, (0, 1), value=-1e9)"
    inputs = {"x": Input(Admits.TENSOR, "(s1, s2)", dtype="float32")}
    assert "`y` at [0, 0]" in check(old, new, inputs).detail


def test_gradient_that_already_has_a_nan_is_not_compared():
    old = "y = torch.stack([(row - row.max()).tanh() for row in x])"
    passes(old, "y = (x - x.amax(1, keepdim=True)).tanh()", {"x": ROWS})
    # Here the old gradient is at worst infinite, so the NaN is new.
    old = "y = torch.stack([row / row.max() for row in x])"
    assert "is nan" in check(old, "y = x / x.amax(1, keepdim=True)", {"x": ROWS}).detail


def test_doubles_may_not_go_through_float32():
    assert "float64" in check(DOUBLING, "y = (x.float() * 2).to(x.dtype)", {"x": ROWS}).detail


def test_private_buffer_may_be_dropped_and_a_public_one_may_not():
    old = "for i in range(len(x)): y[i] = x[i] * 2"
    for private, status in ((True, Status.PASSED), (False, Status.DIFFERS)):
        inputs = {"x": ROWS, "y": Input(**{**vars(ROWS), "private": private})}
        assert check(old, "y = x * 2", inputs).status == status


def test_longest_key_stands_for_its_expression():
    inputs = {"self.a": ROWS, "self.a.b": Input(Admits.FLOAT), "parts[k]": ROWS}
    inputs["k"] = Input(Admits.INT)
    old = "y = torch.stack([self.a[i] * self.a.b + parts[k][i] + k for i in range(len(self.a))])"
    passes(old, "y = self.a * self.a.b + parts[k] + k", inputs)


def test_rebound_attribute_is_a_result():
    inputs = {"x": ROWS, "self.seen": Input(Admits.INT)}
    old = "for row in x: self.seen += 1"
    passes(old, "self.seen += len(x)", inputs, ())
    assert "self.seen" in check(old, "self.seen += 3", inputs, ()).detail


def test_layer_parameters_get_gradients():
    layer = Input(Admits.LAYER, dtype="f1", device="v1", layer="torch.nn.Linear(s2, s3)")
    inputs, old = {"x": ROWS, "self.fc": layer}, "y = torch.stack([self.fc(row) for row in x])"
    passes(old, "y = self.fc(x)", inputs)
    frozen = "y = F.linear(x, *(p.detach() for p in self.fc.parameters()))"
    assert "the gradient of `self.fc.weight`" in check(old, frozen, inputs).detail


def test_given_conditions_hold():
    old, new = DOUBLING, "y = x[:40, :7] * 2"
    passes(old, new, {"x": ROWS}, given=("s1 <= 40 and x.shape[1] == 7",))
    assert check(old, new, {"x": ROWS}, given=("s2 > 7",)).status == Status.DIFFERS


def test_empty_input_may_have_lost_its_rank():
    old = "y = x.new_zeros(len(x))\nfor i in range(len(x)): y[i] = x[i, 0].sum()"
    new = "y = x[:, :1].flatten(1).sum(1)"
    inputs = {"x": Input(Admits.TENSOR, "(s1, *t1)", dtype="float32")}
    assert "x = float32[0];" in check(old, new, inputs).detail


def test_no_trips_never_excuses_inputs_that_could_not_work():
    old = "y = x.new_zeros(n)\nfor i in range(n): y[i] = x[i, 2]"
    inputs = {"x": ROWS, "n": Input(Admits.INT, value="s3")}
    passes(old, "y = x[:n, 2].clone(memory_format=torch.contiguous_format)", inputs)
    # The axis that the loop runs along may be empty, though.
    verdict = check(old, "y = x.view(len(x), -1)[:n, 2].contiguous().clone()", inputs)
    assert "x = float32[0, " in verdict.detail


def test_rare_branch_is_found_and_compared():
    old = "for i in range(len(x)):\n    if x[i].sum() > 6: y[i] = w[i, 4]"
    inputs = {"x": ROWS, "w": Input(Admits.TENSOR), "y": Input(Admits.TENSOR)}
    assert check(old, old.replace("4]", "3]"), inputs).status == Status.DIFFERS


def test_derived_sizes_do_not_start_empty():
    inputs = {"x": Input(Admits.TENSOR, "(s1, s2 - n1 - n2 - 4)", dtype="float32")}
    assert check(DOUBLING, "y = x * 3", inputs).trials == 0  # The very first one differs.


def test_guard_steers_the_search_to_the_fast_path():
    guard = "isinstance(x, torch.Tensor) and x.dim() == 4"
    new = f"if {guard}:\n    y = (x * FACTOR).contiguous()\nelse:\n    {DOUBLING}"
    passes(DOUBLING, new.replace("FACTOR", "2"), {"x": Input()}, guard=guard)
    verdict = check(DOUBLING, new.replace("FACTOR", "3"), {"x": Input()}, guard=guard)
    assert verdict.status == Status.DIFFERS


def test_assert_in_the_new_code_rules_inputs_out():
    new = "assert isinstance(x, torch.Tensor) and x.dim() == 3\ny = (x[:, :, :] * 2).contiguous()"
    passes(DOUBLING, new, {"x": Input()})


def test_assert_inside_torch_is_a_difference():
    new = "torch._assert(len(x) > 1, 'too short')\ny = x * 2"
    assert "raises AssertionError" in check(DOUBLING, new, {"x": ROWS}).detail


@pytest.mark.parametrize(
    ("old", "new", "more", "reason"),
    [
        ("for row in x: y = row[1, 2, 3]", "y = x", {}, "IndexError: too many indices"),
        ("for row in x[:1]: y = row", "y = x[0]", {}, "the loop does not repeat"),
        ("for row in x: y = open(row)", "y = x", {}, "'open' is not defined"),
        ("while True: y = 1", "y = 1", {}, "run for too long"),
        (DOUBLING, DOUBLING, {"guard": "x.dim() == 3"}, "`x.dim() == 3` does not hold"),
        (DOUBLING, "y = x * 2\nassert y is None", {}, "ran on only 0 inputs"),
        (DOUBLING, "y = (", {}, "does not parse"),
    ],
)
def test_what_cannot_be_checked_is_not_passed(old, new, more, reason):
    verdict = check(old, new, {"x": ROWS}, **more)
    assert (verdict.status, verdict.trials) == (Status.UNCHECKED, 0)
    assert reason in verdict.detail


def test_only_torch_numpy_and_math_are_imported():
    job = Job(DOUBLING, DOUBLING, {"x": ROWS}, imports={"torch": "json"})
    assert "not part of torch" in verify(job, torch.device("cpu")).detail
