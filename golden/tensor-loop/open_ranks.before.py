import torch


def scaled_by_a_count(rows: torch.Tensor, labels: torch.Tensor):
    assert labels.dim() == 1
    return torch.stack([rows[i] * (labels == i).sum() for i in range(len(rows))])


def scaled_by_a_count_of_any_rank(rows: torch.Tensor, labels: torch.Tensor):
    out = torch.zeros_like(rows)
    for i in range(0, len(rows), 2):
        out[i] = rows[i, :] * (labels == i).sum()
    return out


def one_score_into_any_dtype(like: torch.Tensor, scores: torch.Tensor):
    (n,) = like.shape
    out = torch.zeros_like(like)
    for i in range(n):
        out[i] = scores.sum()
    return out


def items_that_may_have_no_dims(x: torch.Tensor, n: int):
    return sum(x[..., i].sum(0, keepdim=True).norm() for i in range(n))


def adds_what_acts_as_a_number(n: int, amount):
    out = torch.zeros(n)
    for i in range(n):
        out[i // 2] += amount
    return out


def table_with_no_rows(out: torch.Tensor, rows: int, columns: int):
    assert rows >= 0 and columns >= 0
    for i in range(rows):
        for j in range(columns):
            out[..., i, j] = 1
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield scaled_by_a_count, (normal(3, 2), torch.tensor([0, 2, 2]))
    yield scaled_by_a_count_of_any_rank, (normal(3, 2), torch.tensor([0, 2, 2]))
    yield one_score_into_any_dtype, (torch.arange(3, device=device), normal(4) * 8)
    for x in (normal(5), normal(2, 5)):
        yield items_that_may_have_no_dims, (x, 5)
    for amount in (2, torch.tensor(1.5, requires_grad=True)):
        yield adds_what_acts_as_a_number, (6, amount)
    yield table_with_no_rows, (torch.zeros(2, 3, 4, device=device), 3, 2)
    yield table_with_no_rows, (torch.tensor([], device=device), 0, 2)
