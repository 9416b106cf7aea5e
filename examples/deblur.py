"""Sharpens a blurred, noisy image. Each pixel is an unknown, and a penalty on slopes keeps the noise down."""

from typing import Any

import numpy as np
import ricci

BLUR = "blurred[i,j] = sum[u,v](image[i+u,j+v] * kernel[u,v])"
blur = ricci.formula(BLUR)
loss = ricci.formula(f"""
    {BLUR}
    slope[i,j] = sqrt((image[i+1,j] - image[i,j])^2 + (image[i,j+1] - image[i,j])^2 + 1e-4)
    loss = sum[i,j]((blurred[i,j] - seen[i,j])^2) + weight * sum[i,j](slope[i,j])
""")


def photograph(size: int = 96) -> tuple[Any, Any, Any]:
    """A ring, a square and some bars; the kernel that blurs them; and what the camera sees."""
    y, x = np.mgrid[:size, :size] / size
    ring = abs(np.hypot(x - 0.32, y - 0.32) - 0.16) < 0.04
    square = np.maximum(abs(x - 0.72), abs(y - 0.32)) < 0.13
    bars = (abs(y - 0.73) < 0.12) & (abs(x - 0.5) < 0.38) & (x * size % 8 < 4)
    truth, bell = ring + 0.6 * square + 0.8 * bars, np.exp(-(np.arange(-4, 5) ** 2) / 10)
    kernel = np.outer(bell, bell) / bell.sum() ** 2
    return truth, kernel, np.random.default_rng(0).normal(blur(truth, kernel), 0.01)


def sharpen(seen: Any, kernel: Any) -> ricci.MinimizeResult:
    start = {"image": np.pad(seen.clip(0, 1), len(kernel) // 2)}
    data = {"seen": seen, "kernel": kernel, "weight": 0.001}
    return ricci.minimize(loss, start, data, bounds={"image": (0, 1)}, gradient_tolerance=1e-3, errors=False)


if __name__ == "__main__":
    truth, kernel, seen = photograph()
    result = sharpen(seen, kernel)
    before, after = (seen - truth[4:-4, 4:-4]).std(), (result.params["image"] - truth).std()
    print(f"error {before:.3f} to {after:.3f} in {result.iterations} steps of {result.method}")
