import torch


def index_that_may_be_a_tuple(x: torch.Tensor, place):
    return torch.stack([x[i][place] for i in range(len(x))])


def labels_under_an_option(labels: torch.Tensor, classes: int, count: bool):
    out = torch.zeros(classes)
    for c in range(classes):
        if count:
            out[c] = (labels == c).sum()
        else:
            out[c] = 1
    return out


def magnitudes_of_complex_data(x: torch.Tensor):
    (n,) = x.shape
    half = x * 0.5
    return sum(half[i].abs() for i in range(n))


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    for place in (1, (0, 1)):
        yield index_that_may_be_a_tuple, (normal(3, 3, 3), place)
    yield labels_under_an_option, (torch.tensor([0, 2, 2], device=device), 5, True)
    yield labels_under_an_option, (None, 5, False)
    for x in (normal(5), normal(5).detach() * 1j):
        yield magnitudes_of_complex_data, (x,)
