import torch


def halve_odd_rows(x):
    for i in range(1, x.size(0), 2):
        x[i] *= 0.5


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield halve_odd_rows, (normal(5, 2) * 1,)
    yield halve_odd_rows, (normal(0) * 1,)
