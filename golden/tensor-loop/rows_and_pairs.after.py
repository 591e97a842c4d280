# line 7: tensor-loop (fixed, guarded): this comprehension takes one item at a time, where tensor operations can take all; the comprehension stays as a fallback, so annotate `labels` first to get the fix without the type check
# line 12: tensor-loop (skipped): the loop stays: `states` may be a list; annotate it as a tensor if it is one
# line 19: tensor-loop (skipped): the loop stays: `scores` may be a list; annotate it as a tensor if it is one
# line 27: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all
# line 32: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 43: tensor-loop (skipped): the loop stays: `torch.nn.functional.mse_loss(queries[i], keys...` cannot be broadcast as it stands; an annotation, an assert or unpacking a shape can show more
# line 49: tensor-loop (skipped): the loop stays: `levels` is a numpy array
# line 51: tensor-loop (skipped): the loop stays: `out[i].fill_(level)` may take a numpy scalar, which a plain store does not

import numpy as np
import torch


def labels_of_unknown_type(logits: torch.Tensor, labels):
    log_probs = logits.log_softmax(-1)
    if isinstance(labels, torch.Tensor) and labels.ndim == 1 and len(labels) > 0:
        i = torch.arange(len(labels), device=log_probs.device)
        total = log_probs[i, labels.to(log_probs.device)].sum(0, dtype=log_probs.dtype)
    else:
        total = sum(log_probs[i, labels[i]] for i in range(len(labels)))
    return total


def chain_that_is_likely_a_list(states, size: int):
    links = torch.zeros(size, size)
    for k in range(len(states) - 1):
        links[states[k], states[k + 1]] = 1
    return links


def levels_that_are_likely_lists(scores, boxes):
    flat_scores, flat_boxes = [], []
    for score, box in zip(scores, boxes, strict=True):
        flat_scores.append(score.flatten(2))
        flat_boxes.append(box.flatten(2))
    return torch.cat(flat_scores, dim=2), torch.cat(flat_boxes, dim=2)


def rows_that_keep_their_dim(x: torch.Tensor):
    n, _ = x.shape
    return (x.unsqueeze(1) * 2).flatten(0, 1).contiguous()


def pairs_with_a_large_temporary(left: torch.Tensor, forms: torch.Tensor):
    scores = left.new_zeros(len(left), len(forms))
    if len(left) > 0 and len(forms) > 0:
        def one_item(left_i, forms_j):
            return torch.dot(left_i @ forms_j, left_i)

        batched = torch.vmap(one_item, in_dims=(None, 0))
        chunk = 2**24 // (forms.numel() + 1) + 1
        batched = torch.vmap(batched, in_dims=(0, None), chunk_size=chunk)
        scores[:] = batched(left, forms)
    return scores


def pairwise_losses(queries: torch.Tensor, keys: torch.Tensor):
    n, m, _ = keys.shape
    losses = keys.new_zeros(n, m)
    for i in range(n):
        for j in range(m):
            losses[i, j] = torch.nn.functional.mse_loss(queries[i], keys[i, j])
    return losses


def filled_from_numpy(n: int, levels: np.ndarray):
    out = torch.zeros(n, 3)
    for level in levels:
        for i in range(n):
            out[i].fill_(level)
    return out
