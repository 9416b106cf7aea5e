"""Maps and sums that no tile takes, at sizes from which a GPU's thread makes several results."""

import pytest
import ricci
import torch
import torch.nn.functional as F
from support import assert_like_pytorch, explain_for_a_gpu

CONVOLUTION = "y[n,o,i,j] = sum[c,u,v](x[n,c,2*i+u,2*j+v] * w[o,c,u,v])"


@pytest.mark.parametrize("channels", [5, 19])
def test_a_convolution_of_few_terms(compiled, channels):
    torch.manual_seed(0)
    x, w = torch.randn(3, 3, 700, 711), torch.randn(channels, 3, 2, 2)
    assert_like_pytorch(compiled, CONVOLUTION, lambda x, w: F.conv2d(x, w, stride=2), x=x, w=w)


def test_its_taps_are_not_copied():
    inputs = {"x": torch.empty(3, 3, 700, 711), "w": torch.empty(16, 3, 2, 2)}
    assert "operand#" not in explain_for_a_gpu(ricci.formula(CONVOLUTION), **inputs)


@pytest.mark.parametrize("terms", [36, 131])
def test_three_reads_that_each_lack_another_index(compiled, terms):
    torch.manual_seed(0)
    assert_like_pytorch(
        compiled,
        "y[h,i,j] = sum[e](q[h,i,e] * (k[h,j,e] + r[i,j,e]))",
        lambda q, k, r: q @ k.mT + torch.einsum("hie,ije->hij", q, r),
        q=torch.randn(37, 75, terms),
        k=torch.randn(37, 101, terms),
        r=torch.randn(75, 101, terms),
    )
