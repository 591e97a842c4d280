# line 6: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all
# line 10: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all
# line 15: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 22: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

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
