# line 6: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all
# line 12: tensor-loop (skipped): the loop stays: `(labels == i).sum()` cannot be broadcast as it stands; an annotation, an assert or unpacking a shape can show more
# line 19: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 25: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all
# line 30: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 37: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def scaled_by_a_count(rows: torch.Tensor, labels: torch.Tensor):
    assert labels.dim() == 1
    ids = labels.long()
    known = (ids >= 0) & (ids < len(rows)) & (ids == labels)
    class_rows = torch.where(known, ids, len(rows))
    device = labels.device if rows.device.type == "cpu" else rows.device
    bincount_i = class_rows.bincount(minlength=len(rows) + 1)[:-1].to(device)
    batched = torch.vmap(lambda rows_i, bincount_i: rows_i * bincount_i)
    return batched(rows.to(device), bincount_i).contiguous()


def scaled_by_a_count_of_any_rank(rows: torch.Tensor, labels: torch.Tensor):
    out = torch.zeros_like(rows)
    for i in range(0, len(rows), 2):
        out[i] = rows[i, :] * (labels == i).sum()
    return out


def one_score_into_any_dtype(like: torch.Tensor, scores: torch.Tensor):
    (n,) = like.shape
    out = torch.zeros_like(like)
    out[:] = scores.sum().to(out.dtype)
    return out


def items_that_may_have_no_dims(x: torch.Tensor, n: int):
    if n > 0:
        batched = torch.vmap(lambda x_i: x_i.sum(0, keepdim=True).norm())
        results = batched(x[..., :n].movedim(-1, 0))
        total = results.sum(dtype=results.dtype)
    else:
        total = 0
    return total


def adds_what_acts_as_a_number(n: int, amount):
    out = torch.zeros(n)
    value = torch.as_tensor(amount, dtype=out.dtype, device=out.device)
    out.index_put_((torch.arange(n) // 2,), value, accumulate=True)
    return out


def table_with_no_rows(out: torch.Tensor, rows: int, columns: int):
    assert rows >= 0 and columns >= 0
    if rows > 0:
        out[..., :rows, :columns] = 1
    return out
