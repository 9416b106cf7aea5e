# NumPy's einsum strings, as formulas.

const KEPT_EINSUMS = 256
const einsum_formulas = Dict{String,Formula}()
const einsum_lock = ReentrantLock()

shape_of_operand(operand::Union{AbstractArray{<:Number},Number}) = Int64[size(operand)...]
function shape_of_operand(operand)
    operand isa AbstractArray && !is_list(operand) && return Int64[size(operand)...]
    refuse("einsum takes dense arrays and numbers, not $(typeof(operand)): write a formula for ragged ones")
end
shape_of_operand(::Ragged) = refuse("einsum takes dense operands: write a formula for ragged ones")

function einsum_formula(subscripts::AbstractString, operands::Tuple)
    '\0' in subscripts && throw(Error(:formula, "einsum: the subscripts hold a zero byte"))
    shapes = Vector{Int64}[shape_of_operand(operand) for operand in operands]
    text = GC.@preserve shapes take_text() do text
        tensors = DLTensor[DLTensor(C_NULL, CPU, length(shape), data_type(Float64), pointer(shape), C_NULL, 0)
                           for shape in shapes]
        @checked ricci_einsum_text(subscripts::Cstring, tensors::Ptr{DLTensor}, length(tensors)::Cint, 1::Cint,
            text::Ptr{Ptr{UInt8}})
    end
    return @lock einsum_lock begin
        length(einsum_formulas) < KEPT_EINSUMS || empty!(einsum_formulas)
        get!(() -> Formula(text), einsum_formulas, text)
    end
end

"""
    einsum(subscripts, operands...; out)

As NumPy's, for strings such as `"ab,bc->ac"`, `"ii"` or `"...ij,...j"`. It is one formula, whose products take their
cheapest order.
"""
einsum(subscripts::AbstractString, operands...; out=nothing) =
    evaluate(einsum_formula(subscripts, operands), operands, (; out))
