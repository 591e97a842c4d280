"""Each way in which a vectorization goes wrong: the verifier rejects it, and passes a right one."""

from dataclasses import dataclass, replace

import pytest
import torch

from rewriter.verify.job import Admits, Input, Job, Status
from rewriter.verify.verifier import verify

IMPORTS = {"torch": "torch", "F": "torch.nn.functional", "math": "math"}


def tensor(shape, dtype="float32", **more):
    """With one device and layout unless stated, so that each case has one way to fail."""
    return Input(Admits.TENSOR, shape, dtype=dtype, **{"device": "v1", "contiguous": True, **more})


def buffer(shape, dtype="float32"):
    return tensor(shape, dtype, private=True)


def integer(value=None):
    return Input(Admits.INT, value=value)


VECTOR, MATRIX = tensor("(s1,)"), tensor("(s1, s2)")
INDEX = tensor("(s1,)", "int64", index=True)


@dataclass(frozen=True)
class Hazard:
    inputs: dict
    loop: str
    wrong: str
    right: str | None
    symptom: str  # Part of the verdict's detail.
    results: tuple = ("y",)
    given: tuple = ()

    def job(self, new):
        return Job(self.loop, new, self.inputs, self.results, IMPORTS, self.given)


HAZARDS = {
    "carried dependence": Hazard(
        {"level": buffer("(s1,)")},
        "for t in range(1, len(level)): level[t] = level[t] + level[t - 1]",
        "level[1:] = level[1:] + level[:-1]",
        "level[:] = level.cumsum(0)",
        "`level` at [2]",
    ),
    "carried dependence in a helper": Hazard(
        {"level": buffer("(s1,)")},
        "def before(v, t): return v[t - 1]\n"
        "for t in range(1, len(level)): level[t] -= before(level, t)",
        "level[1:] = level.diff()",
        None,
        "`level` at [2]",
    ),
    "dependence through a view": Hazard(
        {"grid": buffer("(s1, s1)")},
        "flipped = grid.t()\nfor r in range(len(grid)): grid[r] = flipped[r] * 2",
        "grid[:] = grid.t() * 2",
        None,
        "`grid` at",
    ),
    "overlapping arguments": Hazard(
        {"wet": VECTOR, "dry": VECTOR},
        "for t in range(len(wet)): wet[t] = dry[t] * 3",
        "wet[:] = dry * 3",
        "if wet.untyped_storage().data_ptr() != dry.untyped_storage().data_ptr():\n"
        "    wet[:] = dry * 3\n"
        "else:\n"
        "    for t in range(len(wet)): wet[t] = dry[t] * 3",
        "overlaps",
    ),
    "repeated indices add up": Hazard(
        {"bins": buffer("(s2,)"), "slot": INDEX, "mass": VECTOR},
        "for i in range(len(slot)): bins[slot[i]] += mass[i]",
        "bins[slot] += mass",
        "bins.index_put_((slot,), mass, accumulate=True)",
        "`bins` at",
    ),
    "the last write wins": Hazard(
        {"table": buffer("(s2,)"), "slot": INDEX, "value": VECTOR},
        "for i in range(len(slot)): table[slot[i]] = value[i]",
        "table[slot] = value",
        "at = slot % max(len(table), 1)\n"
        "last = ~(at[:, None] == at).triu(1).any(1)\n"
        "table[at[last]] = value[last]",
        "the gradient of `value`",
    ),
    "negative indices wrap": Hazard(
        {"rows": tensor("(s2, s3)"), "pick": INDEX},
        "y = torch.stack([rows[p] for p in pick])",
        "y = rows.index_select(0, pick)",
        "y = rows[pick]",
        "values: signed",
    ),
    "bound below the dimension": Hazard(
        {"a": VECTOR, "b": tensor("(s2,)")},
        "y = torch.stack([a[i] - b[i] for i in range(len(a))])",
        "y = a - b",
        "y = a - b[: len(a)]",
        "b = float32[",
    ),
    "bound of zero or less": Hazard(
        {"marks": buffer("(s1,)"), "count": integer()},
        "for i in range(count - 1): marks[i] = 7",
        "marks[: count - 1] = 7",
        "marks[: max(count - 1, 0)] = 7",
        "count = 0",
    ),
    "no trips": Hazard(
        {"x": VECTOR},
        "y = 0\nfor v in x: y = y + v / len(x)",
        "y = x.mean()",
        "y = (x / len(x)).sum()",
        "x = float32[0]",
    ),
    "variable read afterwards": Hazard(
        {"x": MATRIX},
        "for row in x: y = row + 1",
        "y = x + 1",
        "if len(x): y = x[-1] + 1",
        "the shape of `y`",
    ),
    "break": Hazard(
        {"x": VECTOR},
        "y = x.new_zeros(())\nfor v in x:\n    if v < 0: break\n    y = y + v",
        "y = x[~(x < 0)].sum()",
        "y = x[(x < 0).cumsum(0) == 0].sum()",
        "`y` is",
    ),
    "0-dim promotion": Hazard(
        {"x": tensor("(s1, s2)", "f1"), "gain": tensor("(s1,)", "f2")},
        "y = torch.stack([x[i] + gain[i] for i in range(len(x))])",
        "y = x + gain[:, None]",
        "y = (x + gain[:, None]).to(x.dtype)",
        "the dtype of `y`",
    ),
    "a store casts": Hazard(
        {"y": buffer("(s1,)", "d1")},
        "for i in range(len(y)): y[i] = y[i] / 4",
        "y = y / 4",
        "y = (y / 4).to(y.dtype)",
        "the dtype of `y afterwards`",
    ),
    "accumulator dtype": Hazard(
        {"votes": tensor("(s1, s2)", "d1")},
        "y = votes.new_zeros(votes.shape[1])\nfor vote in votes: y += vote",
        "y = votes.sum(0)",
        "y = votes.sum(0).to(votes.dtype)",
        "the dtype of `y`",
    ),
    "Python floats are doubles": Hazard(
        {"offset": integer(), "count": integer()},
        "y = torch.tensor([math.cos(offset + k) for k in range(count)])",
        "y = (offset + torch.arange(max(count, 0))).float().cos()",
        "y = (offset + torch.arange(max(count, 0))).double().cos().float()",
        "offset = 100000001",
    ),
    "Python powers": Hazard(
        {"low": integer(), "count": integer("s1")},
        "y = torch.tensor([float(2 ** (low + k)) for k in range(count)])",
        "y = (2 ** (low + torch.arange(count))).float()",
        "y = 2.0 ** (low + torch.arange(count))",
        "`y` at [0]",
    ),
    "signs of a remainder": Hazard(
        {"steps": tensor("(s1,)", "int64")},
        "y = torch.stack([step % 3 for step in steps])",
        "y = steps.fmod(3)",
        "y = steps % 3",
        "values: signed",
    ),
    "item detaches": Hazard(
        {"x": MATRIX, "scale": VECTOR},
        "y = torch.stack([x[i] * scale[i].item() for i in range(len(x))])",
        "y = x * scale[:, None]",
        "y = x * scale.detach()[:, None]",
        "the gradient of `scale`",
    ),
    "where evaluates both sides": Hazard(
        {"x": VECTOR},
        "y = torch.zeros_like(x)\nfor i in range(len(x)):\n    if x[i] > 0: y[i] = x[i].log()",
        "y = torch.where(x > 0, x.log(), 0)",
        "y = torch.where(x > 0, x, 1).log()",
        "the gradient of `x`",
    ),
    "mask times NaN": Hazard(
        {"x": VECTOR, "keep": tensor("(s1,)", "bool")},
        "y = x.new_zeros(())\nfor v, k in zip(x, keep):\n    if k: y = y + v",
        "y = (x * keep).sum()",
        "y = x[keep].sum()",
        "is nan",
    ),
    "max with NaN": Hazard(
        {"x": VECTOR},
        "y = x.new_zeros(())\nfor v in x.detach(): y = max(y, v).clone()",
        "y = F.pad(x.detach(), (1, 0)).max()",
        "y = F.pad(x.detach().masked_fill(x.isnan(), 0), (1, 0)).max()",
        "is nan",
    ),
    "max at ties": Hazard(
        {"x": MATRIX},
        "y = torch.stack([row.max(0).values for row in x])",
        "y = x.amax(1)",
        "y = x.max(1).values",
        "the gradient of `x`",
    ),
    "squeeze": Hazard(
        {"x": tensor("(s1, 1, 4)")},
        "y = torch.stack([item.squeeze() for item in x])",
        "y = x.squeeze().clone()",
        "y = x.squeeze(1).clone()",
        "the shape of `y`",
    ),
    "reduction with no dim": Hazard(
        {"x": MATRIX},
        "y = torch.stack([row / row.abs().sum() for row in x])",
        "y = x / x.abs().sum()",
        "y = x / x.abs().sum(1, keepdim=True)",
        "`y` at",
    ),
    "matmul changes with rank": Hazard(
        {"a": tensor("(s1, *t1, 4)"), "b": tensor("(s1, 4, 4)")},
        "y = torch.stack([p @ q for p, q in zip(a, b)])",
        "y = a @ b",
        "y = torch.einsum('b...i,bij->b...j', a, b).contiguous()",
        "the shape of `y`",
    ),
    "square shapes": Hazard(
        {"x": tensor("(s1, s1)"), "shift": VECTOR},
        "y = torch.stack([x[i] + shift[i] for i in range(len(x))])",
        "y = x + shift",
        "y = x + shift[:, None]",
        "`y` at",
    ),
    "rank varies": Hazard(
        {"x": tensor("(s1, s2, *t1)"), "gain": VECTOR},
        "y = torch.stack([x[i] * gain[i] for i in range(len(x))])",
        "y = x * gain[:, None]",
        "y = x * gain.view(-1, *[1] * (x.dim() - 1))",
        "x = float32[3, 3, 3]",
    ),
    "not a tensor": Hazard(
        {"x": VECTOR, "w": replace(VECTOR, admits=Admits.TENSOR | Admits.DICT)},
        "y = torch.stack([x[i] * w[i] for i in range(len(x))])",
        "y = x * w[: len(x)]",
        "y = x * torch.stack([w[i] for i in range(len(x))])",
        "w = dict(",
    ),
    "ragged list": Hazard(
        {"parts": Input(Admits.LIST, "(s1,)", item=tensor(None))},
        "y = torch.stack([part.sum() for part in parts])",
        "y = torch.stack(parts).reshape(len(parts), parts[0].numel()).sum(1)",
        "y = torch.stack(list(map(torch.sum, parts)))",
        "equal size",
    ),
    "zip truncates": Hazard(
        {"a": VECTOR, "b": tensor("(s2,)")},
        "y = torch.stack([p * q for p, q in zip(a, b)])",
        "y = a * b[: len(a)]",
        "y = a[: len(b)] * b[: len(a)]",
        "a = float32[",
    ),
    "slices clip at the edge": Hazard(
        {"x": VECTOR, "hop": integer()},
        "y = torch.stack([x[t : t + hop].sum() for t in range(0, len(x), hop)])",
        "y = x.unfold(0, hop, hop).sum(1)",
        "y = F.pad(x, (0, -len(x) % hop)).view(-1, hop).sum(1)",
        "the shape of `y`",
    ),
    "training-mode layer": Hazard(
        {
            "x": tensor("(s1, s2, s3)"),
            "self.norm": Input(
                Admits.LAYER, dtype="float32", device="v1", layer="torch.nn.BatchNorm1d(s3)"
            ),
        },
        "y = torch.stack([self.norm(step) for step in x])",
        "y = self.norm(x.flatten(0, 1)).view(x.shape)",
        None,
        "`y` at",
    ),
    "random draws": Hazard(
        {"x": tensor("(s1, 3)", device="cpu")},
        "y = torch.stack([row + 0 * torch.randn(3) for row in x])",
        "y = x + 0 * torch.randn(x.shape)",
        None,
        "random state",
    ),
    "side effects": Hazard(
        {"x": VECTOR, "log": Input(Admits.LIST, "(0,)")},
        "for v in x: log.append(v * 2)",
        "log.append(x * 2)",
        "log.extend(x * 2)",
        "`log` is a list of 1",
        given=("isinstance(log, list)",),
    ),
    "a view for a copy": Hazard(
        {"x": MATRIX},
        "y = torch.stack([row for row in x])",
        "y = x.contiguous()",
        "y = x.clone()",
        "now share memory",
    ),
    "an expanded result": Hazard(
        {"state": VECTOR, "beams": integer()},
        "y = torch.stack([state + 1 for _ in range(beams)])",
        "y = (state + 1).expand(beams, -1)",
        "y = (state + 1).repeat(beams, 1)",
        "contiguous",
    ),
    "a strided input": Hazard(
        {"x": tensor("(s1, s2)", contiguous=False)},
        "y = torch.stack([row.tanh() for row in x])",
        "y = x.tanh()",
        "y = x.tanh().contiguous()",
        "no longer contiguous",
    ),
    "rebinding the caller's buffer": Hazard(
        {"y": VECTOR},
        "for i in range(len(y)): y[i] -= 2",
        "y = y - 2",
        "y -= 2",
        "no longer share memory",
    ),
    "in place where the loop rebound": Hazard(
        {"y": buffer("(s2,)"), "votes": MATRIX},
        "for vote in votes: y = y + vote",
        "y += votes.sum(0)",
        "y = y + votes.sum(0)",
        "`y` at",
    ),
    "in place breaks autograd": Hazard(
        {"x": tensor("(s2,)"), "votes": MATRIX},
        "y = x.sigmoid()\nfor vote in votes: y = y + vote",
        "y = x.sigmoid()\ny += votes.sum(0)",
        "y = x.sigmoid() + votes.sum(0)",
        "the backward pass raises",
    ),
    "shadowed name": Hazard(
        {"x": MATRIX},
        "def sum(v): return v.nansum()\ny = torch.stack([sum(row) for row in x])",
        "y = x.sum(1)",
        "y = x.nansum(1)",
        "is nan",
    ),
    "a temporary collides": Hazard(
        {"steps": integer("s1"), "x": VECTOR},
        "y = torch.stack([x[t] * (t / steps) for t in range(steps)])",
        "steps = torch.arange(steps, device=x.device)\ny = x * (steps / steps)",
        "t = torch.arange(steps, device=x.device)\ny = x * (t / steps)",
        "`y` at",
    ),
    "cdist": Hazard(
        {"a": MATRIX, "b": tensor("(s3, s2)")},
        "y = torch.stack([torch.stack([(p - q).norm() for q in b]) for p in a])",
        "y = torch.cdist(a, b)",
        "y = (a[:, None] - b).norm(dim=2)",
        "values: far",
    ),
    "var": Hazard(
        {"x": VECTOR},
        "y = sum((v - x.mean()) ** 2 for v in x) / len(x)",
        "y = x.var()",
        "y = ((x - x.mean()) ** 2).sum() / len(x)",
        "`y` is",
    ),
    "logsumexp": Hazard(
        {"x": VECTOR},
        "y = sum(v.exp() for v in x).log()",
        "y = x.logsumexp(0)",
        "y = x.exp().sum().log()",
        "was inf",
    ),
    "cumprod by division": Hazard(
        {"x": VECTOR},
        "y = torch.stack([x.detach()[:t].prod() for t in range(len(x))])",
        "y = (x.cumprod(0) / x).detach()",
        "y = F.pad(x.detach()[:-1], (1, 0), value=1).cumprod(0)",
        "is nan",
    ),
    "gradient at zero": Hazard(
        {"x": MATRIX},
        "y = torch.stack([row.norm() for row in x])",
        "y = (x * x).sum(1).sqrt()",
        "y = x.norm(dim=1)",
        "the gradient of `x`",
    ),
    "host scalars": Hazard(
        {"y": buffer("(s1,)"), "gain": tensor("(s1,)", device="v2")},
        "for i in range(len(y)): y[i] += gain[i]",
        "y += gain",
        "y += gain.to(y.device)",
        "same device",
    ),
    "autocast lowers a new matmul": Hazard(
        {"x": MATRIX, "w": VECTOR},
        "y = x.new_zeros(x.shape[1])\nfor i in range(len(x)): y = y + w[i] * x[i]",
        "y = (w @ x).to(x.dtype)",
        "y = (w[:, None] * x).sum(0)",
        "under autocast",
    ),
    "TF32 in a new convolution": Hazard(
        {"x": VECTOR, "taps": tensor("(s2,)")},
        "y = torch.stack([(x[t : t + len(taps)] * taps).sum()"
        " for t in range(len(x) - len(taps) + 1)])",
        "with torch.autocast('cpu', enabled=False), torch.autocast('cuda', enabled=False):\n"
        "    y = F.conv1d(x[None, None], taps[None, None])[0, 0]",
        "y = (x.unfold(0, len(taps), 1) * taps).sum(1)",
        "TF32",
        given=("s2 > 0",),
    ),
}

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
)


@on_each_device
@pytest.mark.parametrize("name", HAZARDS)
def test_wrong_rewrite_differs(name, device):
    hazard = HAZARDS[name]
    verdict = verify(hazard.job(hazard.wrong), torch.device(device))
    assert verdict.status == Status.DIFFERS, verdict
    assert hazard.symptom in verdict.detail
    assert "\n" not in verdict.detail


@on_each_device
@pytest.mark.parametrize("name", HAZARDS)
def test_right_rewrite_passes(name, device):
    hazard = HAZARDS[name]
    # Where no rewrite is right, the loop stays.
    verdict = verify(hazard.job(hazard.right or hazard.loop), torch.device(device))
    assert verdict.status == Status.PASSED, verdict.detail
    if any(spec.device == "v1" for spec in hazard.inputs.values()):
        assert verdict.device.startswith(device)
