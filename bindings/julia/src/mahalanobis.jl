# Whitened rows, whose Euclidean distances are those of Mahalanobis. Whitening needs Float64.

"Broadcasting converts on the array's own device, and has a derivative."
in_precision(::Type{T}, array::AbstractArray) where {T} = eltype(array) == T ? array : T.(array)
in_precision(::Type{T}, array::DeviceArray) where {T} = converted(T, array)

"The lower factor, or `nothing` unless the matrix is positive definite."
function cholesky_factor(matrix::AbstractMatrix)
    found = cholesky(Symmetric(on_host(matrix)); check=false)
    return issuccess(found) ? collect(found.L) : nothing
end

function whitened(a, b, whitening::Matrix)
    beside = is_foreign(a) ? assign!(allocate_beside(a, Float64, size(whitening)), whitening) : whitening
    return library_formula(:mahalanobis, "u, v = whitened_rows(a, b, W)")(a, b, beside)
end

"`nothing` if the matrix has no such square root, or is on a GPU, where its gradient would not follow a copy."
function whitened_by(a, b, inverse_covariance)
    is_foreign(inverse_covariance) && return nothing
    factor = cholesky_factor(library_formula(:mahalanobis, "S = symmetric_part(VI)")(inverse_covariance))
    return factor === nothing ? nothing : whitened(a, b, collect(factor'))
end

"By the covariance of all rows."
function whitened_together(a, b)
    covariance = on_host(library_formula(:mahalanobis, "C = pooled_covariance(a, b)")(a, b))
    size(a, 1) + size(b, 1) > size(a, 2) ||
        refuse("mahalanobis needs VI, or more rows than columns to estimate it from")
    any(isnan, covariance) && return whitened(a, b, covariance) # NaN in the data reaches every distance
    factor = cholesky_factor(covariance)
    if factor !== nothing
        whitening = inv(factor)
        judged = library_formula(:mahalanobis, "rough, singular = judge_whitening(C, W)")(covariance, whitening)
        if judged.singular == 0
            rows = whitened(a, b, whitening)
            return judged.rough == 0 ? rows : whitened_together(rows.u, rows.v)
        end
    end
    refuse("the covariance of the rows is singular, since a column is constant or follows from the others: " *
           "leave that column out, or give VI")
end

function float32_parts(rows)
    parts = library_formula(:parts, "leading, rest = float32_parts(x)")(rows)
    return in_precision(Float32, parts.leading), in_precision(Float32, parts.rest)
end
