"""
Ricci compiles formulas in index notation to fused CPU and GPU kernels, with derivatives.

    distances = ricci"d[i,j] = sqrt(sum[k]((a[i,k] - b[j,k])^2))"
    distances(a=rand(300, 20), b=rand(200, 20))
"""
module Ricci

import Libdl
import Serialization
using LinearAlgebra: Adjoint, Symmetric, Transpose, cholesky, issuccess
using SparseArrays: SparseMatrixCSC

export Formula, @ricci_str, vjp, jvp, grad, backward, options, explain, workspace_size
export Params, like, freeze!, unfreeze!, value_and_grad, jacobian, SGD, Adam, step!
export fit, minimize, Residuals, covariance, Ranks
export DeviceArray, Ragged, ragged, take, to_device
export einsum, cdist, pdist, knn, neighbors

include("structs.jl")
include("library.jl")
include("cancel.jl")
include("devices.jl")
include("device_array.jl")
include("tensors.jl")
include("params.jl")
include("arithmetic.jl")
include("ragged.jl")
include("packing.jl")
include("formula.jl")
include("plans.jl")
include("calls.jl")
include("passes.jl")
include("ranks.jl")
include("optimizers.jl")
include("files.jl")
include("visits.jl")
include("models.jl")
include("residuals.jl")
include("jacobian.jl")
include("comparison.jl")
include("fit.jl")
include("report.jl")
include("each.jl")
include("picture.jl")
include("minimize.jl")
include("einsum.jl")
include("mahalanobis.jl")
include("distances.jl")
include("copies.jl")
include("precompile.jl")

end
