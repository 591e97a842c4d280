import numpy as np
import torch


def labels_of_unknown_type(logits: torch.Tensor, labels):
    log_probs = logits.log_softmax(-1)
    return sum(log_probs[i, labels[i]] for i in range(len(labels)))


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
    return torch.cat([x[i : i + 1] * 2 for i in range(n)])


def pairs_with_a_large_temporary(left: torch.Tensor, forms: torch.Tensor):
    scores = left.new_zeros(len(left), len(forms))
    for i in range(len(left)):
        for j in range(len(forms)):
            scores[i, j] = torch.dot(left[i] @ forms[j], left[i])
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


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    for labels in ([2, 0, 2], torch.tensor([2, 0, -1], device=device)):
        yield labels_of_unknown_type, (normal(3, 4), labels)
    for rows in (1, 5):
        yield rows_that_keep_their_dim, (normal(rows, 3),)
    yield pairs_with_a_large_temporary, (normal(4, 3), normal(5, 3, 3))
    yield filled_from_numpy, (4, np.ones(2, dtype="float32"))
    yield chain_that_is_likely_a_list, ([0, 2, 1], 3)
    levels = [normal(2, 3, side, side) for side in (4, 2)]
    yield levels_that_are_likely_lists, (levels, levels)
    yield pairwise_losses, (normal(4, 3), normal(4, 3, 3))
