import torch
import torch.nn.functional as F

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def sharpen(image):
    kernel = torch.tensor([[[-1.0, 3.0, -1.0]]]).to("cuda:0")
    noise = torch.randn(image.size()).cuda(non_blocking=True)
    return F.conv1d(image + noise, kernel) + torch.ones(1, device=DEVICE)


def masked(image):
    keep = torch.ones(image.size(-1))
    if torch.cuda.is_available():
        keep = keep.cuda()
    return image * keep


# ---- calls ----
def calls(device):
    yield masked, (torch.randn(2, 1, 4).to(device),)
    yield sharpen, (torch.randn(2, 1, 4).to(device),)
