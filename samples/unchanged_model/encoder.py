"""A transformer in plain PyTorch, which knows nothing of opdock. It prints how long a run takes."""

import time

import torch
from torch import nn
from torch.nn import functional


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.heads, -1))
        attended = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x.add(self.down(functional.gelu(self.up(self.second_norm(x)))))


if __name__ == "__main__":
    torch.manual_seed(0)
    patches = nn.Conv2d(3, 256, 16, 16)
    layers = nn.Sequential(*(Layer(256, 4) for _ in range(4)))
    images = torch.randn(2, 3, 224, 224)
    seconds = []
    with torch.no_grad():
        for _ in range(10):
            start = time.perf_counter()
            features = layers(patches(images).flatten(2).transpose(1, 2).contiguous())
            seconds.append(time.perf_counter() - start)
    print(f"mean magnitude {features.abs().mean():.4f}, best run {min(seconds) * 1e3:.1f} ms")
