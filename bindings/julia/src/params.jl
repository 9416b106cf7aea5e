# Parameters that a model sees as named arrays and an optimiser as one vector.

"""
    Params(A=A, B=B; dtype, device)
    Params(blocks; dtype, device)

Named blocks, copied once into the vector `p.flat`, which is `[vec(A); vec(B)]`. `p.A` and `p[:A]` are real arrays over
the same memory, and keep it alive. A block without axes reads as a number. Assigning to a block copies into it.
`length(p)` and broadcasts, such as `p .-= 0.1 .* g`, are those of `p.flat`.
"""
struct Params{V<:AbstractVector,B<:NamedTuple}
    flat::V
    blocks::B
    handle::Handle
end

destroy_params(pointer::Ptr{Cvoid}) = @c ricci_params_destroy(pointer::Ptr{Cvoid})::Cvoid

flat_of(params::Params) = getfield(params, :flat)
blocks_of(params::Params) = getfield(params, :blocks)
device_of(params::Params) = device_of(flat_of(params))
stream_on(params::Params) = stream_on(device_of(params))

function Base.unsafe_convert(::Type{Ptr{Cvoid}}, params::Params)
    handle = Base.unsafe_convert(Ptr{Cvoid}, getfield(params, :handle))
    known, flat = unsafe_load(@c ricci_params_flat(handle::Ptr{Cvoid})::Ptr{DLTensor}), flat_of(params)
    # Asking a CuArray for its address also makes the current stream wait for its last user.
    is_in_place = unsafe_load(known.shape) == length(flat) && (isempty(flat) || known.data == address(flat))
    is_in_place || refuse("the vector of these parameters was resized")
    return handle
end

"Parameters over `flat`, which `handle` lays out."
function over(flat::AbstractVector, handle::Handle, names::Tuple, shapes)
    offset(position) = Int(@c ricci_params_offset(handle::Ptr{Cvoid}, (position - 1)::Cint)::Int64)
    blocks = [part_of(flat, offset(position), shape) for (position, shape) in enumerate(shapes)]
    return Params(flat, NamedTuple{names}(Tuple(blocks)), handle)
end

"Copies the tensors that `blocks` describes into `flat`."
function fill_params(flat::AbstractVector{T}, names::Tuple, shapes, blocks) where {T}
    device = device_of(flat)
    settings = ricci_params_options(; device, real_bits=8 * sizeof(T), column_major=true, memory=address(flat),
        stream=stream_on(device))
    handle = make_handle(destroy_params) do made
        GC.@preserve flat @checked ricci_params_create(String[String.(names)...]::Ptr{Cstring}, blocks::Ptr{DLTensor},
            length(names)::Cint, settings::Ref{ricci_params_options}, made::Ptr{Ptr{Cvoid}})
    end
    return over(flat, handle, names, shapes)
end

function Params(blocks=(;); dtype=nothing, device=nothing, named...)
    entries = blocks isa Union{NamedTuple,Params} ? pairs(blocks) : blocks
    entries isa Union{AbstractDict,AbstractVector{<:Pair}} || refuse("name each block, as in Params(A=A)")
    given = Pair{Any,Any}[entries..., named...]
    names = Tuple(Symbol(name) for (name, _) in given)
    !isempty(names) && allunique(names) || refuse("parameters need at least one block, and each a name of its own")
    arrays = Any[prepare(Symbol(name), value) for (name, value) in given]
    all(array -> array isa AbstractArray, arrays) || refuse("a block cannot be ragged")
    # Numbers and integers never widen the type, as in a call.
    is_single = any(a -> eltype(a) == Float32, arrays) && !any(a -> eltype(a) == Float64 && ndims(a) > 0, arrays)
    T = dtype !== nothing ? real_type(dtype) : is_single ? Float32 : Float64
    dims = (sum(length, arrays),)
    flat = device === nothing ? allocate_beside(home_of(arrays), T, dims) : allocate_on(parse_device(device), T, dims)
    params = fill_params(flat, names, map(size, arrays), Tensors(arrays))
    return blocks isa Params ? freeze!(params, frozen(blocks)...) : params
end

"""
    like(params, vector)

The same layout over another contiguous vector, without a copy.
"""
function like(params::Params, vector)
    vector isa DenseVector{<:Union{Float32,Float64}} ||
        refuse("the vector must be a Vector or a device vector of Float32 or Float64, not $(typeof(vector))")
    handle = make_handle(destroy_params) do made
        @checked ricci_params_like(params::Ptr{Cvoid}, Tensors(Any[vector])::Ptr{DLTensor}, made::Ptr{Ptr{Cvoid}})
    end
    return over(vector, handle, keys(params), map(size, values(blocks_of(params))))
end

with_flat(params::Params, vector) = vector === params.flat ? params : like(params, vector)

function position_of(params::Params, name::Name)
    position = findfirst(==(Symbol(name)), keys(params))
    return position === nothing ? refuse_unknown("block", name, keys(params)) : position
end

"Where a block lies in `params.flat`."
function slice(params::Params, name::Name)
    position = position_of(params, name)
    last = sum(length, values(blocks_of(params))[1:position])
    return last-length(blocks_of(params)[position])+1:last
end

function write_block!(name, target::AbstractArray, value)
    value isa Real || value isa AbstractArray && size(value) == size(target) ||
        refuse("'$name' takes a number or an array of size $(size(target)), not a $(summary(value))")
    assign!(target, value)
    return value
end

Base.keys(params::Params) = keys(blocks_of(params))
Base.haskey(params::Params, name::Name) = Symbol(name) in keys(params)
Base.pairs(params::Params) = pairs(NamedTuple(params))
Base.NamedTuple(params::Params) = map(unwrapped, blocks_of(params))
Base.propertynames(params::Params) = (:flat, keys(params)...)
Base.similar(params::Params) = like(params, similar(flat_of(params)))
Base.copy(params::Params) = like(params, copy(flat_of(params)))
Base.getindex(params::Params, name::AbstractString) = params[Symbol(name)]

@inline function Base.getindex(params::Params, name::Symbol)
    blocks = blocks_of(params)
    return haskey(blocks, name) ? unwrapped(blocks[name]) : refuse_unknown("block", name, keys(params))
end

function Base.setindex!(params::Params, value, name::Name)
    return write_block!(name, blocks_of(params)[position_of(params, name)], value)
end

@inline Base.getproperty(params::Params, name::Symbol) = name === :flat ? flat_of(params) : params[name]

function Base.setproperty!(params::Params, name::Symbol, value)
    return name === :flat ? write_block!(name, flat_of(params), value) : setindex!(params, value, name)
end

function Base.show(io::IO, params::Params)
    shown = map(keys(params)) do name
        block = blocks_of(params)[name]
        "$name=$(ndims(block) == 0 ? unwrapped(block) : "<$(join(size(block), " x "))>")" *
        (name in frozen(params) ? " (frozen)" : "")
    end
    print(io, "Params(", join(shown, ", "), "; ", eltype(params.flat), ", ", device_name(device_of(params)), ")")
end

function set_frozen!(params::Params, names, is_frozen::Bool)
    for position in [position_of(params, name) for name in names]
        @c ricci_params_freeze(params::Ptr{Cvoid}, (position - 1)::Cint, is_frozen::Bool)::Cvoid
    end
    return params
end

"Fits and optimisers leave these blocks as they are, and their gradient is 0."
freeze!(params::Params, names::Name...) = set_frozen!(params, names, true)

"Undoes `freeze!`; with no names, for all blocks."
function unfreeze!(params::Params, names::Name...)
    return set_frozen!(params, isempty(names) ? keys(params) : names, false)
end

function frozen_names(handle, names::Tuple)
    is_frozen(i) = @c ricci_params_is_frozen(handle::Ptr{Cvoid}, (i - 1)::Cint)::Bool
    return Symbol[name for (i, name) in enumerate(names) if is_frozen(i)]
end

"The names of the blocks that are frozen."
frozen(params::Params) = frozen_names(params, keys(params))

copy_frozen(params::Params) = [name => copy(blocks_of(params)[name]) for name in frozen(params)]
copy_frozen(_) = ()

function restore_frozen!(params::Params, copies)
    foreach(((name, block),) -> copy_memory!(blocks_of(params)[name], block), copies)
    return params
end
