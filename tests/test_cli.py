"""The command, run as a user runs it."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import codemods
from rewriter.cli import app as cli
from rewriter.cli import run as running
from rewriter.rules import Finding, Grade, Rule
from rewriter.source.edits import Edit

ROOT = Path(__file__).parent.parent
FAULTY = """\
import torch


def shifted(x):
    return x + torch.ones(x.size(1))
"""
FIXED = FAULTY.replace("x.size(1))", "x.size(1), device=x.device)")
CLEAN = "import torch\n\n\ndef double(x):\n    return torch.relu(2 * x)\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(FAULTY)
    return tmp_path


def torchmend(*arguments):
    return CliRunner().invoke(cli.app, arguments, catch_exceptions=False)


def in_process_of_its_own(*arguments, **options):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])}
    environment.pop("NO_COLOR", None)
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, check=False, timeout=120, **options)


def test_fix_prints_a_diff_and_writes_nothing():
    result = torchmend("fix", "model.py")
    assert result.exit_code == 1
    assert result.stdout.startswith("--- a/model.py\n+++ b/model.py\n")
    assert "model.py:5:16: factory-device" in result.stderr
    assert "by analysis of the source" in result.stderr
    assert Path("model.py").read_text() == FAULTY


def test_apply_writes_and_then_has_nothing_to_do():
    first = torchmend("fix", "--apply", ".")
    assert (first.exit_code, first.stdout) == (0, "")
    assert Path("model.py").read_text() == FIXED
    second = torchmend("fix", ".")
    assert (second.exit_code, second.stdout) == (0, "")
    assert "Nothing to fix" in second.stderr


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: f"# coding: latin-1\n# caf\xe9\n{text}".encode("latin-1"),
    "no final newline": lambda text: text.rstrip().encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feed": lambda text: text.replace("\ndef", "\n\f\ndef").encode(),
    "wide characters": lambda text: text.replace(
        "return x", "return len('\u2028\U0001f600') * x"
    ).encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_git_applies_the_diff_and_gets_what_apply_writes(save):
    for name in ("diffed.py", "applied.py"):
        Path(name).write_bytes(save(FAULTY))
    subprocess.run(["git", "apply"], input=torchmend("fix", "diffed.py").stdout_bytes, check=True)
    torchmend("fix", "--apply", "applied.py")
    assert Path("diffed.py").read_bytes() == Path("applied.py").read_bytes() == save(FIXED)


@pytest.mark.parametrize("name", ["two words.py", "mod\xe8le.py", 'odd"\tname.py'])
def test_diff_from_a_subfolder_applies_whatever_the_name(name, project, monkeypatch):
    (project / "deep").mkdir()
    monkeypatch.chdir("deep")
    Path(name).write_text(FAULTY)
    diff = torchmend("fix", str(project / "deep" / name)).stdout_bytes
    subprocess.run(["git", "apply"], input=diff, check=True)
    assert Path(name).read_text() == FIXED


def test_check_lists_findings_on_stdout():
    result = torchmend("check", ".")
    assert result.exit_code == 1
    assert result.stdout.startswith("model.py:5:16: factory-device: ")
    assert Path("model.py").read_text() == FAULTY
    Path("model.py").write_text(CLEAN)
    assert torchmend("check", ".").exit_code == 0


def test_select_and_ignore():
    assert torchmend("check", ".", "--select", "stored-method,tensor-loop").exit_code == 0
    assert torchmend("check", ".", "--select", "factory-device").exit_code == 1
    assert torchmend("check", ".", "--ignore", "factory-device").exit_code == 0


def test_unknown_rule_or_device_is_an_error():
    result = torchmend("fix", ".", "--select", "tensor-lop")
    assert result.exit_code == 2
    assert "Did you mean tensor-loop?" in result.stderr
    assert torchmend("fix", ".", "--device", "gpu").exit_code == 2


@pytest.mark.parametrize("rule", codemods.discover(), ids=lambda rule: rule.name)
def test_explain(rule):
    assert rule.doc.strip() in torchmend("explain", rule.name).stdout
    assert rule.name in torchmend("explain").stdout


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"import torch\n\ndef f(:\n", "bad.py:3: error: cannot parse"),
        (b"# coding: klingon\n", "bad.py:1: error: unknown encoding"),
        (b"x = 1\ny = 2\nz = '\xe9'\n", "bad.py:3: error: not valid utf-8"),
        (b"x = 1\x00\n", "bad.py: error: cannot parse"),
        (b"x = " + b"(" * 5000 + b")" * 5000, "error: cannot parse"),
    ],
    ids=["syntax", "encoding early", "encoding late", "null byte", "nesting"],
)
def test_a_bad_file_is_reported_and_the_others_are_fixed(data, message):
    Path("bad.py").write_bytes(data)
    result = torchmend("fix", "--apply", ".")
    assert result.exit_code == 2
    assert message in result.stderr
    assert Path("bad.py").read_bytes() == data
    assert Path("model.py").read_text() == FIXED


def test_a_missing_path_is_reported_and_the_others_are_fixed():
    result = torchmend("fix", "--apply", "absent.py", "model.py")
    assert result.exit_code == 2
    assert "absent.py: error: No such file or directory" in result.stderr
    assert Path("model.py").read_text() == FIXED


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(running, "MAX_FILE_BYTES", 10)
    result = torchmend("fix", "model.py")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "larger than the limit" in result.stderr


def with_last_rule(monkeypatch, find):
    rules = [*codemods.discover(), Rule("faulty", 100, find, "")]
    monkeypatch.setattr(codemods, "discover", lambda: rules)


def test_a_crash_in_a_rule_leaves_that_file_whole(monkeypatch):
    def find(context):
        for statement in context.module.examine(context.module.tree.body):
            if getattr(statement, "name", "") == "shifted":
                raise KeyError("oops")
        return []

    with_last_rule(monkeypatch, find)
    Path("other.py").write_text(FAULTY.replace("shifted", "moved"))
    result = torchmend("fix", "--apply", ".")
    assert result.exit_code == 2
    assert "model.py:4: error: rule faulty crashed: KeyError: 'oops'" in result.stderr
    assert Path("model.py").read_text() == FAULTY
    assert Path("other.py").read_text() == FIXED.replace("shifted", "moved")


@pytest.mark.parametrize(("text", "cause"), [("(", "invalid edit"), ("\n", "do not settle")])
def test_a_rule_that_breaks_the_syntax_or_never_ends_writes_nothing(monkeypatch, text, cause):
    def find(context):
        edit = Edit.insert(0, text)
        return [Finding(edit.span, "", Grade.SAFE, (edit,))]

    with_last_rule(monkeypatch, find)
    result = torchmend("fix", "--apply", "--select", "faulty", ".")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert Path("model.py").read_text() == FAULTY


def test_text_saved_during_the_run_is_not_overwritten(monkeypatch):
    def find(context):
        Path("model.py").write_text(CLEAN)
        return []

    with_last_rule(monkeypatch, find)
    result = torchmend("fix", "--apply", ".")
    assert result.exit_code == 2
    assert "changed while torchmend was running" in result.stderr
    assert Path("model.py").read_text() == CLEAN


def test_a_failed_write_leaves_the_old_file_and_no_other(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    result = torchmend("fix", "--apply", ".")
    assert result.exit_code == 2
    assert "model.py: error: No space left on device" in result.stderr
    assert Path("model.py").read_text() == FAULTY
    assert sorted(path.name for path in Path().iterdir()) == [".git", "model.py"]


def test_modes_and_links_survive():
    Path("model.py").chmod(0o750)
    Path("link.py").symlink_to("model.py")
    assert torchmend("fix", "--apply", "link.py", "model.py").exit_code == 0
    assert Path("link.py").is_symlink()
    assert Path("model.py").read_text() == FIXED
    assert Path("model.py").stat().st_mode & 0o777 == 0o750


def test_a_read_only_file_is_left():
    Path("model.py").chmod(0o444)
    result = torchmend("fix", "--apply", ".")
    assert result.exit_code == 2
    assert Path("model.py").read_text() == FAULTY


def test_environments_and_hidden_folders_are_not_searched():
    Path("model.py").unlink()
    for folder in ("env", ".tox"):
        Path(folder).mkdir()
        Path(folder, "model.py").write_text(FAULTY)
    Path("env/pyvenv.cfg").touch()
    assert torchmend("check", ".").exit_code == 0


def test_control_characters_in_a_path_are_shown_as_text():
    result = torchmend("fix", "red\x1b[31m.py")
    assert "red\\x1b[31m.py" in result.stderr


def test_the_diff_is_coloured_on_a_terminal():
    ours, theirs = pty.openpty()
    in_process_of_its_own(
        "-m", "rewriter.cli", "fix", ".", stdout=theirs, stderr=subprocess.DEVNULL
    )
    shown = os.read(ours, 10_000)
    os.close(ours), os.close(theirs)
    assert b"\x1b[32m+    return x + torch.ones(x.size(1), device=x.device)" in shown


def test_torch_is_not_imported_by_the_command_itself():
    script = (
        "import sys; from rewriter.cli.app import app\n"
        "try: app(['check', '.'])\n"
        "except SystemExit: print('torch' in sys.modules)"
    )
    result = in_process_of_its_own("-c", script, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1] == "False"


def test_the_demo_shows_all_three_rewrites_and_how_each_was_checked():
    Path("model.py").write_bytes((ROOT / "examples/gated_mixer.py").read_bytes())
    result = torchmend("fix", "--device", "cpu", ".")
    assert "1 stored-method, 1 factory-device, 1 tensor-loop" in result.stderr
    assert "verified on cpu: " in result.stderr


def test_explain_skips_gives_the_reason():
    Path("model.py").write_text(
        "import torch\n\ndef f(x):\n    for i in range(x.size(0)):\n        x[i] = torch.rand(())\n"
    )
    assert "--explain-skips says why" in torchmend("fix", ".").stderr
    assert "model.py:5:16: tensor-loop: " in torchmend("fix", "--explain-skips", ".").stderr
