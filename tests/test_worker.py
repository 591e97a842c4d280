import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch

from rewriter.verify.job import Input, Job, Status
from rewriter.worker.client import Worker, WorkerError, WorkerLost, WorkerUnavailable

ROOT = Path(__file__).parent.parent
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Snippet:
    """Arrives in the worker as a function of the device: nothing of the tests is on its path."""

    def __init__(self, expression):
        self.expression = expression

    def __reduce__(self):
        modules = "os sys time torch warnings".split()
        imports = ", ".join(f"{name}=__import__({name!r})" for name in modules)
        return eval, (f"lambda device, {imports}: {self.expression}", {})


def evaluate(worker, expression):
    return worker.call("operator:call", Snippet(expression))


def client(script, cwd, pythonpath=""):
    """A process that uses a worker, and can `evaluate` in it."""
    preamble = f"""
        import sys
        sys.path.append({str(ROOT)!r})
        from rewriter.worker.client import Worker
        class Snippet:
            def __init__(self, text): self.text = text
            def __reduce__(self): return eval, ("lambda device: " + self.text, dict())
        worker = Worker("cpu")
        def evaluate(text): return worker.call("operator:call", Snippet(text))
    """
    command = [sys.executable, "-uc", textwrap.dedent(preamble) + textwrap.dedent(script)]
    return subprocess.Popen(
        command,
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": pythonpath + os.environ.get("PYTHONPATH", "")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def has_ended(pid):
    for _ in range(600):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.05)
    return False


def test_one_process_serves_every_call(worker):
    assert evaluate(worker, "os.getpid()") == evaluate(worker, "os.getpid()") != os.getpid()


def test_auto_picks_cuda_when_there_is_one(worker):
    assert evaluate(worker, "str(device)") == ("cuda:0" if torch.cuda.is_available() else "cpu")


def test_verifier_runs_in_it(worker):
    loop = "for i in range(len(x)): x[i] = x[i] + 1"
    job = Job(loop, loop.replace("+ 1", "+ 2"), {"x": Input()})
    assert worker.call("rewriter.verify.verifier:verify", job).status == Status.DIFFERS


def test_noise_reaches_neither_the_protocol_nor_the_terminal(worker, capfd):
    noise = "print('a', flush=True), os.write(1, b'b'), os.write(2, b'c'), warnings.warn('d')"
    assert evaluate(worker, f"({noise}, sys.stdin.read(), 'x' * 10**6)[-2:]") == ("", "x" * 10**6)
    assert capfd.readouterr() == ("", "")


def test_error_names_its_type_and_line_and_keeps_the_process(worker):
    pid = evaluate(worker, "os.getpid()")
    with pytest.raises(WorkerError, match=r"^ZeroDivisionError: division by zero \(<string>:1\)$"):
        evaluate(worker, "1 / 0")
    with pytest.raises(WorkerError, match="pickle"):
        evaluate(worker, "(n for n in ())")
    assert evaluate(worker, "os.getpid()") == pid


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("(os.write(2, b'last words'), os._exit(3))", "died with status 3: last words"),
        ("time.sleep(600)", "took more than 3 s"),
        ("[torch.ones(10**8), time.sleep(600)]", "memory cap"),
    ],
)
def test_lost_worker_is_replaced(expression, cause):
    with closing(Worker("cpu", seconds=3 if "took" in cause else 60, megabytes=100)) as worker:
        with pytest.raises(WorkerLost, match=cause):
            evaluate(worker, expression)
        assert evaluate(worker, "1 + 1") == 2


@pytest.mark.gpu
def test_device_side_assert_costs_only_that_call():
    with closing(Worker("cuda")) as worker:
        with pytest.raises((WorkerError, WorkerLost)):
            evaluate(worker, "torch.ones(2).cuda()[torch.tensor([5]).cuda()].item()")
        assert evaluate(worker, "torch.ones(2, device=device).sum().item()") == 2


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_absent_device_is_refused_once_and_for_all(device, monkeypatch):
    with closing(Worker(device)) as worker:
        for _ in range(2):
            with pytest.raises(WorkerUnavailable, match=f"device '{device}' is not available"):
                evaluate(worker, "1")
            monkeypatch.setattr(subprocess, "Popen", None)


def test_nothing_of_the_project_is_run(tmp_path):
    project, log = tmp_path / "project", tmp_path / "log"
    (project / "src" / "numpy").mkdir(parents=True)
    (project / "project-1.0.dist-info").mkdir()
    for name in ("torch.py", "sitecustomize.py", "src/numpy/__init__.py", "src/sympy.py"):
        (project / name).write_text(f"print({name!r}, file=open({str(log)!r}, 'a'))\n")
    script = """
        print(evaluate("__import__('sys').path + [__import__('os').getcwd()]"))
        assert "torch" not in sys.modules
    """
    process = client(script, project, os.pathsep.join([".", str(project / "src"), ""]))
    folders, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    assert str(tmp_path) not in folders
    # The client's own interpreter runs it at start-up, before any code of ours.
    assert log.read_text() == "sitecustomize.py\n"


def test_packages_installed_into_a_folder_on_pythonpath_are_found(tmp_path):
    (tmp_path / "extra" / "added-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "extra" / "added.py").write_text("ANSWER = 42\n")
    script = """print(evaluate("__import__('added').ANSWER"))"""
    process = client(script, tmp_path, f"extra{os.pathsep}")
    assert process.communicate() == ("42\n", "")


@linux_only
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=["interrupted", "killed"])
def test_busy_worker_ends_with_its_client(how, tmp_path):
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print(evaluate("__import__('os').getpid()"))
            evaluate("__import__('time').sleep(600)")
        except KeyboardInterrupt:
            pass
    """
    process = client(script, tmp_path)
    pid = int(process.stdout.readline())
    os.killpg(process.pid, how)  # The whole group, as a terminal does.
    assert process.communicate() == ("", "")
    assert has_ended(pid)
