"""Times a sum of plane waves in three dimensions, with complex weights.

python bench/complex.py [--device cuda] [--compile] [--keops]
"""

import argparse
from functools import partial
from typing import Any

import ricci
import torch
from measure import median_time

BLOCK_TERMS = 1 << 20
WAVES = "f[i] = sum[j](w[j] * cis(sum[k](q[i,k] * x[j,k])))"


def by_products(w: Any, q: Any, x: Any) -> Any:
    """In blocks of rows that stay in a CPU's cache."""
    parts, rows = torch.view_as_real(w), 64 * BLOCK_TERMS if q.is_cuda else BLOCK_TERMS
    phases = (block @ x.T for block in q.split(rows // len(x)))
    sums = [(phase.cos() @ parts, phase.sin() @ parts) for phase in phases]
    return torch.cat([torch.view_as_complex(cos) + 1j * torch.view_as_complex(sin) for cos, sin in sums])


def in_parts(re: Any, im: Any, q: Any, x: Any) -> Any:
    """Inductor makes no code for complex numbers."""
    phase = sum(q[:, k, None] * x[k] for k in range(3))
    cos, sin = torch.cos(phase), torch.sin(phase)
    return (re * cos - im * sin).sum(1), (re * sin + im * cos).sum(1)


def by_keops(w: Any, q: Any, x: Any) -> Any:
    from pykeops.torch import LazyTensor

    phase, weights = LazyTensor(q[:, None]) | LazyTensor(x[None]), LazyTensor(w[None, :, None])
    return (weights * (1j * phase).exp()).sum(1)[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--keops", action="store_true", help="also time KeOps")
    arguments = parser.parse_args()
    device, count = arguments.device, 10_000 if arguments.device == "cpu" else 100_000
    torch.manual_seed(0)
    w, (q, x) = (
        torch.randn(count, dtype=torch.complex64, device=device),
        torch.randn(2, count, 3, device=device),
    )
    forms: dict[str, Any] = {"Ricci": ricci.formula(WAVES), "PyTorch in blocks": by_products}
    if arguments.keops:
        forms["KeOps"] = by_keops
    if arguments.compile:
        compiled = torch.compile(in_parts)
        forms["torch.compile"] = lambda w, q, x: torch.complex(
            *compiled(w.real.contiguous(), w.imag.contiguous(), q, x.T.contiguous())
        )
    want = by_products(w.to(torch.complex128), q[:200].double(), x.double())
    for name, form in forms.items():
        got = form(w, q, x)[:200].cpu()
        seconds = median_time(partial(form, w, q, x), device, budget=0.5)
        error = (got - want.cpu()).norm() / want.cpu().norm()
        print(f"{name:20} {1e3 * seconds:8.1f} ms  error {error:.0e}")


if __name__ == "__main__":
    main()
