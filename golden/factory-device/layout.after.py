# line 5: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `image.device`

import torch


def border(image):
    edge = torch.full(
        (image.size(0), 1),
        -1.0,  # outside the image
        device=image.device,
    )
    blank = torch.zeros(
        image.size(0), 1, device=image.device
    )
    ones = torch.ones(image.size(0),  # rows
                      1, device=image.device)
    sizes = (image.size(0), 1)
    return torch.cat([edge, image, blank, ones, torch.zeros(*sizes, device=image.device,)], 1)
