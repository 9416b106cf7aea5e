# Julia's arrays and numbers as DLTensors.

const ELEMENT_TYPES = (Float32, Float64, Int32, Int64, Bool, Float16)
const Element = Union{ELEMENT_TYPES...}

data_type(::Type{T}) where {T<:Element} = DLDataType(T === Bool ? 6 : T <: Integer ? 0 : 2, 8 * sizeof(T), 1)
# BFloat16s.jl has the arithmetic, and before Julia 1.11 the type too. Its name is enough to need no dependency.
is_bfloat16(T) = T isa DataType && nameof(T) === :BFloat16 && isprimitivetype(T)
is_16_bit(T) = T === Float16 || is_bfloat16(T)
const BFLOAT16 = DLDataType(4, 16, 1)
data_type(::Type{T}) where {T} = is_bfloat16(T) ? BFLOAT16 : refuse("a tensor cannot hold $T")
const ComplexElement = Union{ComplexF32,ComplexF64}
data_type(::Type{T}) where {T<:ComplexElement} = DLDataType(5, 8 * sizeof(T), 1)
const RESULT_TYPES = (ELEMENT_TYPES..., ComplexF32, ComplexF64)
const DATA_TYPES = collect(map(data_type, RESULT_TYPES))
element_type(tensor::DLTensor) = RESULT_TYPES[findfirst(==(tensor.dtype), DATA_TYPES)]
shape_of(tensor::DLTensor) = ntuple(axis -> Int(unsafe_load(tensor.shape, axis)), tensor.ndim)

"The type that `prepare` gives in place of `T`, or `nothing`."
function stored_type(::Type{T}) where {T}
    is_16_bit(T) && return Float32
    return T in ELEMENT_TYPES ? T : T <: Integer ? Int64 : T <: Real ? Float64 : nothing
end

function refuse_complex(name::Symbol, T::Type)
    refuse("'$name' holds $T, but must be real here: give real($name) and imag($name) a name each, and join them " *
           "in the formula, as in 'complex(a, b)'")
end

"The value as an array that the library can read: itself, wherever that is possible."
prepare(::Symbol, number::Real) = fill(convert(stored_type(typeof(number)), number))

function prepare(name::Symbol, array::AbstractArray{T}) where {T}
    Base.has_offset_axes(array) && refuse("the axes of '$name' do not start at 1")
    T <: Element && isconcretetype(T) && !is_16_bit(T) && is_strided(array) && return array
    is_list(array) && return ragged(array)
    # The elements of a Vector{Any} or a Vector{Real} show their type only one by one.
    narrowed = isconcretetype(T) ? array : isempty(array) ? zeros(size(array)) : map(identity, array)
    stored = stored_type(eltype(narrowed))
    eltype(narrowed) <: Complex && refuse_complex(name, eltype(narrowed))
    stored === nothing && refuse("'$name' holds $(eltype(narrowed)), but only real numbers are supported")
    return is_gpu(device_of(array)) ? stored.(array) : convert(Array{stored}, narrowed)
end

prepare(name::Symbol, number::Complex) = refuse_complex(name, typeof(number))
prepare(name::Symbol, value) = refuse("'$name' must be an array or a real number, not $(typeof(value))")

"Kernels read 16 bits and complex numbers in place, which parameters and their like do not hold."
prepare_for_call(name::Symbol, value) = prepare(name, value)
function prepare_for_call(name::Symbol, array::AbstractArray{T}) where {T}
    return is_16_bit(T) && !Base.has_offset_axes(array) && is_strided(array) ? array : prepare(name, array)
end
prepare_for_call(name::Symbol, number::Complex) = prepare_for_call(name, fill(number))
function prepare_for_call(name::Symbol, array::AbstractArray{T}) where {T<:Complex}
    Base.has_offset_axes(array) && refuse("the axes of '$name' do not start at 1")
    stored = T <: Union{ComplexF16,ComplexF32} ? ComplexF32 : ComplexF64
    T === stored && is_strided(array) && return array
    return is_gpu(device_of(array)) ? stored.(array) : convert(Array{stored}, array)
end

"The descriptions of some arrays, for a C function. It keeps them and their shapes alive."
struct Tensors
    described::Vector{DLTensor}
    arrays::Vector{Any}
    layouts::Vector{Vector{Int64}}
    rows::Vector{Ptr{Cvoid}}
end

function Tensors(arrays::Vector{Any})
    count = length(arrays)
    tensors = Tensors(Vector{DLTensor}(undef, count), arrays, Vector{Vector{Int64}}(undef, count), fill(C_NULL, count))
    foreach(position -> enter!(tensors, position, arrays[position]), 1:count)
    return tensors
end

function enter!(tensors::Tensors, position::Int, array)
    layout = tensors.layouts[position] = layout_of(array)
    tensors.described[position], tensors.rows[position] = describe(array, pointer(layout)), rows_of(array)
    return nothing
end

Base.cconvert(::Type{Ptr{DLTensor}}, tensors::Tensors) = tensors
Base.unsafe_convert(::Type{Ptr{DLTensor}}, tensors::Tensors) = pointer(tensors.described)

rows_of(::Union{AbstractArray,Nothing}) = C_NULL

"The rows that a plan or a model was made for, each with its handle to keep it alive."
const KeptRows = Vector{Union{Nothing,Handle}}

kept_rows(tensors::Tensors) = KeptRows([rows == C_NULL ? nothing : share_rows(rows) for rows in tensors.rows])

function has_rows(tensors::Tensors, kept::KeptRows)
    return all(zip(tensors.rows, kept)) do (rows, other)
        other === nothing ? rows == C_NULL : rows_equal(rows, other)
    end
end

"The shape, and then the strides."
layout_of(array::AbstractArray) = Int64[size(array)..., strides(array)...]

function describe(array::AbstractArray{T,N}, layout::Ptr{Int64}) where {T,N}
    return DLTensor(address(array), device_of(array), N, data_type(T), layout, layout + N * sizeof(Int64), 0)
end

# In the place of an input that a model takes from its parameters.
layout_of(::Nothing) = Int64[]
describe(::Nothing, ::Ptr{Int64}) = DLTensor(C_NULL, CPU, 0, data_type(Float64), C_NULL, C_NULL, 0)

"The array whose kind and device the results of a call take."
function home_of(arrays::Vector{Any})
    position = findfirst(is_foreign, arrays)
    return position === nothing ? ON_CPU : arrays[position]
end
