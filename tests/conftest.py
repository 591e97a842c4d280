from contextlib import closing

import pytest
import torch

from tests.support.mend import WORKER

# The tensors here are tiny, and more threads only contend for the cores.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption(
        "--update-golden", action="store_true", help="rewrite the .after.py files in golden/"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def worker():
    """The worker that `mend` uses. It starts on its first call."""
    with closing(WORKER):
        yield WORKER
