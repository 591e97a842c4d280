import torch


def border(image):
    edge = torch.full(
        (image.size(0), 1),
        -1.0,  # outside the image
    )
    blank = torch.zeros(
        image.size(0), 1
    )
    ones = torch.ones(image.size(0),  # rows
                      1)
    sizes = (image.size(0), 1)
    return torch.cat([edge, image, blank, ones, torch.zeros(*sizes,)], 1)


# ---- calls ----
def calls(device):
    yield border, (torch.randn(2, 3).to(device),)
