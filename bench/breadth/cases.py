"""Formulas that people write every day, each beside its plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .suite import Case, Suite, clusters, uniform, whole


def doubling(a: Tensor, x: Tensor) -> Tensor:
    """A first-order linear recurrence along axis 1, in log2(steps) passes."""
    step = 1
    while step < x.shape[1]:
        x = torch.cat([x[:, :step], x[:, step:] + a[:, step:] * x[:, :-step]], 1)
        a = torch.cat([a[:, :step], a[:, step:] * a[:, :-step]], 1)
        step *= 2
    return x


def squares(x: Tensor, y: Tensor) -> Tensor:
    return ((x[..., :, None, :] - y[..., None, :, :]) ** 2).sum(-1)


def product_form(x: Tensor, y: Tensor) -> Tensor:
    return (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T


def add_contract(suite: Suite) -> None:
    n = suite.size(1024, 4096)
    suite.add(
        "contract",
        "matrix product",
        "c[i,j] = sum[k](a[i,k] * b[k,j])",
        lambda a, b: a @ b,
        dict(a=(n, n), b=(n, n)),
        wrt="a b",
    )
    suite.add(
        "contract",
        "matrix product, bfloat16",
        "c[i,j] = sum[k](a[i,k] * b[k,j])",
        lambda a, b: a @ b,
        dict(a=(n, n), b=(n, n)),
        dtype="bfloat16",
    )
    n = suite.size(4000, 16_000)
    suite.add(
        "contract",
        "matrix times vector",
        "y[j] = sum[i](x[i] * a[i,j])",
        lambda a, x: x @ a,
        dict(a=(n, n), x=(n,)),
    )
    n = suite.size(20_000, 500_000)
    suite.add(
        "contract",
        "many small products",
        "c[n,i,j] = sum[k](a[n,i,k] * b[n,k,j])",
        lambda a, b: a @ b,
        dict(a=(n, 12, 12), b=(n, 12, 12)),
    )
    n = suite.size(28, 60)
    suite.add(
        "contract",
        "two summed axes",
        "t[a,b,c,d] = sum[e,f](u[a,e,b,f] * v[d,f,c,e])",
        lambda u, v: torch.einsum("aebf,dfce->abcd", u, v),
        dict(u=(n,) * 4, v=(n,) * 4),
    )
    n = suite.size(200, 600)
    suite.add(
        "contract",
        "tensor times two factors",
        "m[i,r] = sum[j,k](x[i,j,k] * b[j,r] * c[k,r])",
        lambda x, b, c: x.flatten(1) @ (b[:, None] * c).flatten(0, 1),
        dict(x=(n,) * 3, b=(n, 32), c=(n, 32)),
    )
    n = suite.size(200, 800)
    suite.add(
        "contract",
        "chain in one sum",
        "d[i,l] = sum[j,k](a[i,j] * b[j,k] * c[k,l])",
        lambda a, b, c: a @ b @ c,
        dict(a=(n, n), b=(n, n), c=(n, n)),
    )
    b = suite.size(8, 64)
    suite.add(
        "contract",
        "two-layer network",
        "h[b,t,u] = relu(sum[f](x[b,t,f] * W[u,f]) + c[u]); y[b,t,f] = x[b,t,f] + sum[u](h[b,t,u] * V[f,u])",
        lambda x, W, c, V: x + F.linear(F.linear(x, W, c).relu(), V),
        dict(x=(b, 200, 256), W=(1024, 256), c=(1024,), V=(256, 1024)),
        wrt="x W c V",
    )


def add_window(suite: Suite) -> None:
    b = suite.size(4, 64)
    suite.add(
        "window",
        "convolution 2-D",
        "y[n,o,i,j] = sum[c,u,v](x[n,c,i+u,j+v] * w[o,c,u,v])",
        lambda x, w: F.conv2d(x, w),
        dict(x=(b, 64, 58, 58), w=(64, 64, 3, 3)),
        wrt="x w",
    )
    suite.add(
        "window",
        "depthwise, padded",
        "y[n,c,i,j] = sum[u,v](w[c,u,v] * ifelse(i+u >= 3 && i+u < size(x,2)+3 && j+v >= 3 && j+v < "
        "size(x,3)+3, x[n,c,i+u-3,j+v-3], 0)) where i < size(x,2), j < size(x,3)",
        lambda x, w: F.conv2d(x, w[:, None], padding=3, groups=len(w)),
        dict(x=(b, 96, 56, 56), w=(96, 7, 7)),
    )
    n = suite.size(2_000_000, 30_000_000)
    suite.add(
        "window",
        "long filter",
        "y[i] = sum[k](x[i+k] * w[k])",
        lambda x, w: F.conv1d(x[None], w[None, None])[0],
        dict(x=(n,), w=(129,)),
        wrt="x w",
    )
    n = suite.size(200, 500)
    suite.add(
        "window",
        "heat step 3-D",
        "v[i,j,k] = 0.4*u[i+1,j+1,k+1] + 0.1*(u[i,j+1,k+1] + u[i+2,j+1,k+1] + u[i+1,j,k+1] + "
        "u[i+1,j+2,k+1] + u[i+1,j+1,k] + u[i+1,j+1,k+2])",
        lambda u: 0.4 * u[1:-1, 1:-1, 1:-1]
        + 0.1
        * (
            u[:-2, 1:-1, 1:-1]
            + u[2:, 1:-1, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, 1:-1, :-2]
            + u[1:-1, 1:-1, 2:]
        ),
        dict(u=(n, n, n)),
        wrt="u",
    )
    suite.add(
        "window",
        "max pooling",
        "y[n,c,i,j] = max[u < 2, v < 2](x[n,c,2*i+u,2*j+v])",
        lambda x: F.max_pool2d(x, 2),
        dict(x=(b, 64, 112, 112)),
        wrt="x",
    )


def add_rows(suite: Suite) -> None:
    n = suite.size(4096, 32_768)
    suite.add(
        "rows",
        "softmax",
        "p[i,k] = exp(x[i,k] - logsumexp[l](x[i,l]))",
        lambda x: x.softmax(1),
        dict(x=(n, 2048)),
        wrt="x",
    )
    suite.add(
        "rows",
        "layer norm",
        "m[i] = mean[k](x[i,k]); "
        "v[i] = mean[k]((x[i,k] - m[i])^2); "
        "y[i,k] = (x[i,k] - m[i]) * rsqrt(v[i] + 1e-5) * g[k] + b[k]",
        lambda x, g, b: F.layer_norm(x, g.shape, g, b),
        dict(x=(2 * n, 1024), g=(1024,), b=(1024,)),
        wrt="x g b",
    )
    suite.add(
        "rows",
        "GELU",
        "y[i,k] = 0.5 * x[i,k] * (1 + erf(x[i,k] / sqrt(2)))",
        lambda x: F.gelu(x),
        dict(x=(n, 2048)),
    )
    suite.add(
        "rows",
        "sines and powers",
        "y[i] = sin(3*x[i]) * cos(x[i]) + p[i]^1.7 + atan2(x[i], p[i])",
        lambda x, p: (3 * x).sin() * x.cos() + p**1.7 + x.atan2(p),
        dict(x=(n * 1024,), p=uniform(n * 1024)),
    )
    n = suite.size(3000, 8000)
    suite.add("rows", "plus its transpose", "s[i,j] = a[i,j] + a[j,i]", lambda a: a + a.T, dict(a=(n, n)))
    n = suite.size(16, 128)
    suite.add(
        "rows",
        "batch norm",
        "m[c] = mean[n,i,j](x[n,c,i,j]); "
        "v[c] = mean[n,i,j]((x[n,c,i,j] - m[c])^2); "
        "y[n,c,i,j] = (x[n,c,i,j] - m[c]) * rsqrt(v[c] + 1e-5)",
        lambda x: F.batch_norm(x, None, None, training=True),
        dict(x=(n, 64, 56, 56)),
        wrt="x",
    )
    n, words = suite.size(512, 4096), suite.size(8000, 50_000)
    suite.add(
        "rows",
        "projection and cross-entropy",
        "z[i,c] = sum[k](h[i,k] * W[c,k]); loss = mean[i](logsumexp[c](z[i,c]) - z[i,y[i]])",
        lambda h, W, y: F.cross_entropy(h @ W.T, y),
        dict(h=uniform(n, 256, low=-0.2, high=0.2), W=(words, 256), y=whole(words, n)),
        wrt="h W",
    )


def add_attention(suite: Suite) -> None:
    shape = suite.size((1, 8, 1024, 64), (4, 16, 4096, 64))
    scores = "s[b,h,i,j] = sum[d](q[b,h,i,d] * k[b,h,j,d]) / 8; "
    full = (
        scores
        + "z[b,h,i] = logsumexp[j](s[b,h,i,j]); o[b,h,i,d] = sum[j](exp(s[b,h,i,j] - z[b,h,i]) * v[b,h,j,d])"
    )
    causal = full.replace("[j]", "[j <= i]")
    suite.add(
        "attention",
        "attention",
        full,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
        dict(q=shape, k=shape, v=shape),
        wrt="q k v",
        forms="eager",
    )
    for dtype in ("float32", "bfloat16"):
        suite.add(
            "attention",
            f"causal attention, {dtype}",
            causal,
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
            dict(q=shape, k=shape, v=shape),
            wrt="q k v",
            forms="eager",
            dtype=dtype,
        )
    shape = suite.size((8, 8, 2048, 64), (32, 16, 4096, 64))
    suite.add(
        "attention",
        "one query",
        full,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
        dict(q=(*shape[:2], 1, 64), k=shape, v=shape),
        forms="eager",
    )


def add_scatter(suite: Suite) -> None:
    n, e = suite.size(50_000, 500_000), suite.size(500_000, 8_000_000)
    suite.add(
        "scatter",
        "messages on edges",
        "y[n,f] = 0 where n < size(x,0), f < size(x,1); y[to[e],f] += w[e] * x[of[e],f]",
        lambda x, w, to, of: torch.zeros_like(x).index_add(0, to, w[:, None] * x[of]),
        dict(x=(n, 64), w=(e,), to=whole(n, e), of=whole(n, e)),
        wrt="x w",
    )
    suite.add(
        "scatter",
        "embedding bag",
        "y[b,f] = sum[t](E[word[b,t],f])",
        lambda E, word: F.embedding_bag(word, E, mode="sum"),
        dict(E=(n, 128), word=whole(n, e // 50, 50)),
        wrt="E",
    )
    suite.add(
        "scatter",
        "histogram",
        "h[c] = 0 where c < 256; h[at[n]] += w[n]",
        lambda at, w: torch.bincount(at, w, 256),
        dict(at=whole(256, 8 * e), w=uniform(8 * e)),
        forms="eager",
    )
    suite.add(
        "scatter",
        "sparse times vector",
        "y[i] = sum[t](val[i,t] * x[col[i,t]])",
        lambda val, x, col: (val * x[col]).sum(1),
        dict(val=(4 * n, 27), x=(4 * n,), col=whole(4 * n, 4 * n, 27)),
    )


def add_prefix(suite: Suite) -> None:
    n = suite.size(30_000, 300_000)
    suite.add(
        "prefix",
        "cumulative sum, as a sum",
        "y[i] = sum[j <= i](w[j]) where i < size(w,0)",
        lambda w: w.cumsum(0),
        dict(w=uniform(n)),
    )
    n = suite.size(4_000_000, 10_000_000)
    suite.add(
        "prefix",
        "cumulative sum, as a scan",
        "scan t { y[t] = y[t-1] + w[t] }",
        lambda w: w.double().cumsum(0).float(),
        dict(w=uniform(n)),
        forms="eager",
    )
    shape = suite.size((2, 16_384, 32), (2, 65_536, 64))
    suite.add(
        "prefix",
        "gated linear recurrence",
        "scan t { h[b,t,u] = a[b,t,u] * h[b,t-1,u] + x[b,t,u] }",
        doubling,
        dict(a=uniform(*shape), x=shape),
        wrt="a x",
    )
    n = suite.size(2000, 20_000)
    suite.add(
        "prefix",
        "product of a row",
        "p[i] = prod[k](x[i,k])",
        lambda x: x.prod(1),
        dict(x=uniform(n, 500, low=0.9, high=1.1)),
        wrt="x",
    )
    suite.add(
        "prefix",
        "median of a row",
        "m[i] = smallest[k](x[i,k], 1000)",
        lambda x: x.median(1).values,
        dict(x=(n, 2001)),
        forms="eager",
    )


def add_pairs(suite: Suite) -> None:
    n = suite.size(6000, 30_000)
    suite.add(
        "pairs",
        "gravity",
        "a[i,k] = sum[j](m[j] * (x[j,k] - x[i,k]) * (sum[l]((x[j,l] - x[i,l])^2) + 0.01)^-1.5)",
        lambda x, m: torch.stack(
            [((x[:, k] - x[:, k, None]) * m * (squares(x, x) + 0.01).rsqrt() ** 3).sum(1) for k in range(3)], 1
        ),
        dict(x=(n, 3), m=uniform(n)),
        forms="compiled",
    )
    suite.add(
        "pairs",
        "Fourier sum",
        "y[i] = sum[j](w[j] * cos(sum[k](q[i,k] * x[j,k])))",
        lambda q, x, w: (w * (q[:, None] * x).sum(-1).cos()).sum(1),
        dict(q=(n, 3), x=(n, 3), w=(n,)),
        forms="compiled",
    )
    suite.add(
        "pairs",
        "kernel sum, clustered 64-D",
        "v[i] = sum[j](w[j] * exp(-sum[k]((x[i,k] - y[j,k])^2) / 64))",
        lambda x, y, w: (-product_form(x, y) / 64).exp() @ w,
        dict(x=clusters(n, 64), y=clusters(n, 64), w=uniform(n)),
        wrt="x y",
    )
    suite.add(
        "pairs",
        "kernel times 32 columns",
        "v[i,c] = sum[j](exp(-sum[k]((x[i,k] - y[j,k])^2) / 10) * w[j,c])",
        lambda x, y, w: (-product_form(x, y) / 10).exp() @ w,
        dict(x=(n, 10), y=(n, 10), w=(n, 32)),
    )
    suite.add(
        "pairs",
        "nearest in 768-D",
        "n[i,r] = arglargest[j](sum[k](q[i,k] * x[j,k]), r) where r < 100",
        lambda q, x: (q @ x.T).topk(100).indices,
        dict(q=(n // 20, 768), x=(5 * n, 768)),
        forms="eager",
    )
    b = suite.size(8, 64)
    suite.add(
        "pairs",
        "Chamfer, batched",
        "D[b,i,j] = sum[k]((x[b,i,k] - y[b,j,k])^2); "
        "c[b] = mean[i](min[j](D[b,i,j])) + mean[j](min[i](D[b,i,j]))",
        lambda x, y: squares(x, y).amin(2).mean(1) + squares(x, y).amin(1).mean(1),
        dict(x=(b, 2048, 3), y=(b, 2048, 3)),
        wrt="x y",
        forms="compiled",
    )


def everyday_cases(device: str) -> list[Case]:
    suite = Suite(device)
    for add in add_contract, add_window, add_rows, add_attention, add_scatter, add_prefix, add_pairs:
        add(suite)
    return suite.cases
