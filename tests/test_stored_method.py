"""What the golden cases cannot show: other files, pickles, copies, TorchScript and layouts."""

import copy
import io
import pickle
import sys
import textwrap

import pytest
import torch

from rewriter.rules import Grade
from tests.support.loader import load
from tests.support.mend import mend
from tests.support.replica import pretend_gpus, replica

RULE = "stored-method"
X = torch.linspace(-1, 1, 8).reshape(2, 4)


def net(store, call="return self.op(x)", members="", after=""):
    """A module with two methods to choose from, and the given store and call."""
    return f"""\
import functools
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, flag=True):
        super().__init__()
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
{textwrap.indent(store, " " * 8)}

    def _first(self, x):
        return self.a(x)

    def _second(self, x):
        return -self.b(x)

    def forward(self, x):
{textwrap.indent(call, " " * 8)}

{textwrap.indent(members, " " * 4)}

{after}
"""


EITHER = "self.op = self._first if flag else self._second"
SETTER = "def pick(self, flag):\n    " + EITHER


def build(text, flag=True):
    torch.manual_seed(0)
    return load(text).Net(flag)


def fixed(text):
    """The new text, which must give the old results and keys, on a replica too."""
    outcome = mend(text, RULE)
    assert outcome.fixed and not outcome.unfixed
    after = outcome.after.text
    assert mend(after, RULE).after.text == after
    for flag in (True, False):
        old, new = build(text, flag), build(after, flag)
        assert list(new.state_dict()) == list(old.state_dict())
        torch.testing.assert_close(new(X), old(X))
        with pretend_gpus():
            result = replica(build(after, flag), "cuda:1")(X.to("cuda:1")).cpu()
        torch.testing.assert_close(result, old(X))
    return after


def reported(text):
    outcome = mend(text, RULE)
    assert outcome.after.text == text
    ((_, finding),) = outcome.unfixed
    assert finding.grade is Grade.REPORT
    return finding.message


@pytest.mark.parametrize(
    ("store", "call"),
    [
        ("if flag: self.op = self._first\nelse: self.op = self._second", "return self.op(x)"),
        (f"self.k = 1; {EITHER}; self.j = 2", "y = x; y = self.op(y); return y"),
        (f"{EITHER};", "y = self.op(x);  # why\nreturn y"),
        (EITHER, "if x is not None: return self.op(x)"),
        (EITHER, "return self.op(\n    x,  # why\n)"),
        (EITHER, "größe = x; x = größe\nreturn (self.op)(*[größe])"),
        (EITHER, "return self.op(x=(y := x + 1)) + y"),
        (EITHER, "function = self.op\nreturn function(x)"),
        (EITHER, "print(end=f'{self.op(x).sum() * 0!s:.0}')\nreturn self.op(x)"),
        ("self.op: object = self._first if flag else self._second", "return self.op(x)"),
        ("self.op, self.k = self._first if flag else self._second, 1", "return self.op(x)"),
        ("self.op = [self._second, self._first][flag]", "return self.op(x)"),
        ("self.op = self._second\nif flag: self.op = self._first", "return self.op(x)"),
        ("self.op = self._first  # why", "return self.op(x)"),
        ("self.op = self._first  # why", "return self.op(self.op(x))"),
        ("self.__op = self._first if flag else self._second", "return self.__op(x)"),
        ("k = 2\nif k: self.op = lambda x: k * self.a(x)", "return self.op(x)"),
        ("self.op = (lambda x: self.a(x)\n    + 1)", "return self.op(x)"),
        ("self.op = lambda *x, **k: self.a(*x, **k)", "return self.op(x)"),
        ("self.op = lambda: self.a.bias", "return x + self.op()"),
        ("for k in (1, 2):\n    self.op = lambda x, j=k: self.a(x) * j * k", "return self.op(x)"),
        (
            "if True:\n    def op(x):\n        return self.a(x)\n    self.op = op",
            "return self.op(x)",
        ),
        (
            "if True:\n    self.op = self._first\n    self.on = self._second",
            "return self.on(self.op(x))",
        ),
        (f"{EITHER}\nself.on = lambda x: self.op(x) + 1", "return self.on(x)"),
        (
            "self.op = functools.partial(torch.add, self.a.bias, alpha=2)",
            "return self.op(x, **{'alpha': 3})",
        ),
        ("self.op = functools.partial(Net._first, self)", "return self.op(x)"),
        ("self.op = self._first if flag else torch.relu", "torch = x\nreturn self.op(torch)"),
        ("self.op = {True: self._first}.get(flag)", "return self.op(x) if self.op else x"),
        ("self.op = {True: self._first, False: nn.PReLU()}[flag]", "return self.op(x)"),
        (
            "self.ops = [self._first] * 2 + ([self._second] if flag else [])",
            "return self.ops[-1](x)",
        ),
        ("self.ops = dict(zip('ab', [self._first, self._second]))", "return self.ops['b'](x)"),
        (
            "known = dict(a=self._first)\nself.ops = [known[k] for k in 'aa']",
            "return self.ops[1](x)",
        ),
        ("self.forward = getattr(self, '_fi' + 'rst')", "return x"),
        ("if flag: self.forward = self.b.forward", "return self.a(x)"),
        ("self.ops = [self._first, nn.ReLU()]", "return self.ops[1](self.ops[0](x))"),
        ("self.ops = dict(a=self._first, b=self.a.forward)", "return self.ops['b'](x)"),
        ("self.ops = {}\nself.ops['a'] = self._first  # why", "return self.ops.get('a')(x)"),
        (
            "self.ops = [functools.partial(torch.add, self.a.bias, alpha=k) for k in range(3)]",
            "return self.ops[2](x)",
        ),
        ("self.ops = [self._first if flag else self._second]", "return self.ops[0](x)"),
    ],
)
@pytest.mark.parametrize("layout", ["plain", "crlf", "tabs", "no final newline"])
def test_forms_and_layouts(store, call, layout):
    text = net(store, call)
    text = {
        "plain": text,
        "crlf": text.replace("\n", "\r\n"),
        "tabs": text.replace("    ", "\t"),
        "no final newline": text.rstrip(),
    }[layout]
    after = fixed(text)
    assert after.count("# why") == text.count("# why")
    assert layout != "crlf" or "\n" not in after.replace("\r\n", "")
    assert layout != "tabs" or ("\n " not in after and "\t " not in after)


def test_arguments_are_evaluated_once_and_in_order():
    store = "self.log = []\nself.op = self._add if flag else self._sub"
    call = "return self.note(0, x) + self.op(self.note(1, x), y=self.note(2, x))"
    members = (
        "def note(self, step, x):\n    self.log.append(step)\n    return x\n"
        "def _add(self, x, y):\n    return self.a(x) + y\n"
        "def _sub(self, x, y):\n    return self.a(x) - y\n"
    )
    model = build(fixed(net(store, call, members)), False)
    model(X)
    assert model.log == [0, 1, 2]


def test_a_partial_keeps_the_value_that_a_global_setting_had():
    store = "config.k = 2\nself.op = functools.partial(torch.add, self.a.bias, alpha=config.k)"
    fixed(net(store + "\nconfig.k = 3", after="config = type('Config', (), {})()"))


def test_an_earlier_call_may_change_the_choice():
    members = SETTER + "\n    return 0"
    fixed(net(EITHER, "return self.pick(False) + self.op(x)", members))


def test_a_deep_copy_uses_its_own_weights():
    text = net("self.op = lambda x: self.a(x)")
    for source, shares in ((text, True), (fixed(text), False)):
        model = build(source)
        clone = copy.deepcopy(model)
        torch.nn.init.zeros_(clone.a.weight)
        assert torch.equal(clone(X), model(X)) == shares


def unpickled(old, new, flag):
    """A model that the old text pickled, as the new text loads it."""
    model = build(old, flag)
    data, name = pickle.dumps(model), type(model).__module__
    sys.modules[name] = load(new)
    return pickle.load(io.BytesIO(data)), model


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("call", ["return self.op(x)", "return self.op(self.op(x))"])
def test_an_old_pickle_fails_loudly(call, flag):
    text = net(EITHER, call, SETTER)
    restored, _ = unpickled(text, fixed(text), flag)
    with pytest.raises(AttributeError, match="_op_choice"):
        restored(X)


@pytest.mark.parametrize("flag", [True, False])
def test_an_old_pickle_runs_where_the_project_saves_whole_models(flag):
    text = net(EITHER, members=SETTER, after="def save(model, path):\n    torch.save(model, path)")
    restored, original = unpickled(text, fixed(text), flag)
    torch.testing.assert_close(restored(X), original(X))
    restored.pick(not flag)
    original.pick(not flag)
    torch.testing.assert_close(restored(X), original(X))


def test_saving_a_state_dict_keeps_the_branches_in_forward():
    after = fixed(
        net(EITHER, after="def save(model, path):\n    torch.save(model.state_dict(), path)")
    )
    assert "def op(" not in after


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("flag", [True, False])
def test_a_replaced_forward_still_scripts(flag):
    # Each arm would fail to compile on the other arm's instance.
    store = "if flag:\n    self.side = nn.Linear(4, 1)\n    self.forward = self.with_side"
    text = net(store, "return self.a(x)", "def with_side(self, x):\n    return x, self.side(x)")
    after = mend(text, RULE).after.text
    assert after != text
    old, new = (torch.jit.script(build(source, flag)) for source in (text, after))
    torch.testing.assert_close(new(X), old(X))


def test_a_fix_that_may_stop_scripting_is_unsafe():
    text = net("self.op = self._first if flag else torch.relu", after="export = torch.jit.script")
    ((_, finding),) = mend(text, RULE).unfixed
    assert finding.grade is Grade.UNSAFE and "TorchScript" in finding.message


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"members": "def extra_repr(self):\n    return self.op.__name__"}, "inspects"),
        ({"after": "def is_first(m):\n    return m.op == m._first"}, "inspects"),
        ({"after": "def name(f):\n    return f.__name__\nname(model.op)"}, "inspects"),
        ({"after": "def log(m, seen):\n    seen.append(m.op)"}, "inspects"),
        ({"after": "def has(m):\n    return hasattr(m, 'op')"}, "inspects"),
        ({"members": "def __getstate__(self):\n    return {'op': None}"}, "inspects"),
        ({"after": "def swap(m, new):\n    m.op = new"}, "may assign a layer"),
        ({"members": SETTER, "after": "def keep(m):\n    return map(m.op, [])"}, "keeps its value"),
        ({"members": "op = None"}, "class variable"),
        ({"after": "class Sub(Net):\n    def op(self, x):\n        return x"}, "defines a method"),
        ({"store": "self.on = self._first\nself.op = self.on"}, "inspects"),
        ({"store": "self.op = self.on = self._first"}, "more than assign"),
        ({"store": "f = self._first\nprint(f)\nself.op = f"}, "other uses"),
        ({"store": "self.op = self.a.forward\nself.a = self.b"}, "replaces `a`"),
        ({"store": "f = self.a\nself.a = self.b\nself.op = f.forward"}, "replaces `a`"),
        ({"store": "self.op = lambda x, a=self.a: a(x)"}, "default argument"),
        (
            {"store": "try:\n    self.op = getattr(self, '_fi' + flag)\nfinally:\n    pass"},
            "caught",
        ),
        (
            {
                "store": "self.op = {0: self._make(1), 1: self._make(2)}[flag]",
                "members": "def _make(self, k: int):\n    return lambda x: k * self.a(x)",
            },
            "made in one place",
        ),
        (
            {
                "store": "self.op = self._second",
                "after": "class Sub(Net):\n    def __init__(self):\n"
                "        self.op = torch.relu\n        super().__init__()",
            },
            "order",
        ),
    ],
)
def test_only_reported(changes, reason):
    assert reason in reported(net(**{"store": EITHER} | changes))


def test_a_finding_shows_the_store_the_call_and_the_error():
    outcome = mend(net(EITHER), RULE)
    ((_, finding),) = outcome.fixed
    lines = [outcome.before.position(note.span.start)[0] for note in finding.notes]
    assert lines == [11, 20]
    assert [note.text for note in finding.notes] == ["it is stored here", "it is called here"]
    assert "Expected all tensors to be on the same device" in finding.message


def test_a_method_that_only_subclasses_define_is_fixed():
    after = mend(
        net("self.op = self._third if flag else self._fourth").replace("self.a(x)", "x"), RULE
    ).after.text
    assert "return self._third(x)" in after and "return self._fourth(x)" in after


def in_project(folder, other, text=None):
    (folder / "pyproject.toml").touch()
    (folder / "other.py").write_text(other)
    path = folder / "model.py"
    path.write_text(text or net(EITHER))
    return mend(path.read_text(), RULE, path=path)


@pytest.mark.parametrize(
    ("other", "keeps_name"),
    [
        ("from model import Net\nNet().op(1)", True),
        ("import model\ndef mute(m):\n    m.op = lambda x: x", True),
        (
            "import model\nclass Sub(model.Net):\n    def f(self, x):\n        return self.op(x)",
            True,
        ),
        ("import torch, model\ndef save(net):\n    torch.save({'net': net}, 'f')", True),
        ("import model\nclass Other:\n    def f(self):\n        return self.op.__name__", False),
        ("def unrelated(m):\n    return m.op.__name__", False),
    ],
)
def test_other_files_decide_whether_the_name_stays(tmp_path, other, keeps_name):
    outcome = in_project(tmp_path, other)
    assert outcome.fixed
    assert ("def op(self, x):" in outcome.after.text) == keeps_name


def test_inspection_in_another_file_is_named(tmp_path):
    outcome = in_project(tmp_path, "import model\ndef show(m):\n    print(m.op)")
    assert not outcome.fixed
    assert "`show` in other.py inspects it" in outcome.unfixed[0][1].message


def test_a_new_name_avoids_those_of_other_files(tmp_path):
    outcome = in_project(tmp_path, "import model\ndef tag(m):\n    m._op_choice = 1")
    assert "self._op_choice_2 ==" in outcome.after.text


def test_a_broken_file_that_mentions_the_attribute_stops_the_fix(tmp_path):
    outcome = in_project(tmp_path, "import model\nm.op(")
    assert not outcome.fixed
    assert "other.py" in outcome.skipped[0][1].reason
