# Moving nested data in one call.

"Where the library's next values go, and what became of that."
mutable struct Destination
    const allocate::Function # of the description and the size
    values::Any
    failure::Any
end

function allocate_values(destination::Destination, model::Ptr{DLTensor})::Ptr{Cvoid}
    try
        described = unsafe_load(model)
        destination.values = destination.allocate(described, reverse(shape_of(described)))
        # NULL would stand for a failure, and an empty array may have no address.
        return isempty(destination.values) ? pointer_from_objref(destination) : address(destination.values)
    catch failure
        destination.failure = failure
        return C_NULL
    end
end

"""
Lets `fill(options, made)` write into a new array, which is on `device` or else beside `source`. Gives a `Ragged`, or
the array if there are no rows.
"""
function gather(fill::Function, source, device; more...)
    target = device === nothing ? device_of(source) : parse_device(device)
    function allocate(described, dims)
        T = described.dtype == BFLOAT16 ? eltype(values_of(source)) : element_type(described)
        return device === nothing ? allocate_beside(source, T, dims) : allocate_on(target, T, dims)
    end
    destination = Destination(allocate, nothing, nothing)
    settings = ricci_ragged_options(;
        device=target, base=1, stream=stream_on(is_gpu(target) ? target : device_of(source)),
        allocate=@cfunction(allocate_values, Ptr{Cvoid}, (Ref{Destination}, Ptr{DLTensor})),
        state=pointer_from_objref(destination), more...)
    handle = try
        GC.@preserve source destination make_handle(made -> fill(settings, made), destroy_ragged)
    catch
        destination.failure === nothing ? rethrow() : throw(destination.failure)
    end
    rows = @c ricci_ragged_rows(handle::Ptr{Cvoid})::Ptr{Cvoid}
    result = rows == C_NULL ? destination.values : GC.@preserve handle over_rows(destination.values, rows)
    finalize(handle)
    return result
end

nested_as(ragged::Ragged, nesting::Int) = Ragged(ragged.values, ragged.offsets, ragged.rows, nesting)

is_list(@nospecialize(::Any)) = false
is_list(::AbstractVector{<:Number}) = false
is_list(::AbstractVector{<:AbstractArray}) = true
is_list(list::AbstractVector) = any(item -> item isa AbstractArray, list)

"The arrays at the bottom of nested vectors, and the offsets that group them on each level."
function flatten_lists(list::AbstractVector)
    levels = Vector{Int64}[]
    while isempty(list) ? eltype(list) <: AbstractVector{<:AbstractArray} : any(is_list, list)
        uneven = findfirst(item -> !is_list(item) && !(item isa AbstractVector && isempty(item)), list)
        uneven === nothing || refuse("row $uneven holds numbers where others hold arrays")
        push!(levels, cumsum([0; length.(list)]))
        list = collect(Iterators.flatten(list))
    end
    return list, levels
end

function prepare_row(row, number::Int)
    row isa AbstractArray && ndims(row) > 0 || refuse("row $number must be an array with an axis, not $(typeof(row))")
    return eltype(row) <: Complex ? prepare_for_call(:row, row) : prepare(:row, row)
end

"There may be millions, so they share one vector of layouts. `axis` comes first, and the others follow in reverse."
function describe_rows(arrays::Vector, axis::Int)
    layouts, described, next = Vector{Int64}(undef, 2sum(ndims, arrays; init=0)), DLTensor[], 1
    for array in arrays
        rank = ndims(array)
        axis <= rank || refuse("a row with $rank axes has no axis $axis")
        ragged_axis = axis == 0 ? rank : axis
        for from in 1:rank
            to = from == ragged_axis ? 0 : rank - from + (from > ragged_axis)
            layouts[next+to], layouts[next+rank+to] = size(array, from), stride(array, from)
        end
        push!(described, describe(array, pointer(layouts, next)))
        next += 2rank
    end
    return Tensors(described, Any[arrays], [layouts], Ptr{Cvoid}[])
end

function element_option(dtype)
    dtype === nothing && return DLDataType(0, 0, 0)
    position = findfirst(T -> lowercase(string(T)) == lowercase(string(dtype)), ELEMENT_TYPES)
    return position === nothing ? refuse_unknown("dtype", dtype, ELEMENT_TYPES) : data_type(ELEMENT_TYPES[position])
end

function pack(list::AbstractVector, device, levels::Int, axis::Int; more...)
    leaves, groups = flatten_lists(list)
    arrays = [prepare_row(row, number) for (number, row) in enumerate(leaves)]
    # With no row to show the type, that of the list does.
    isempty(arrays) && eltype(eltype(leaves)) <: Element && more[:dtype].bits == 0 &&
        (more = (; more..., dtype=data_type(stored_type(eltype(eltype(leaves))))))
    tensors, lists = describe_rows(arrays, axis), make_rows(groups, CPU)
    packed = gather(isempty(arrays) ? ON_CPU : arrays[1], device; levels, more...) do settings, made
        @checked ricci_ragged_pack(tensors::Ptr{DLTensor}, length(arrays)::Int64, lists::Ptr{Cvoid},
            settings::Ref{ricci_ragged_options}, made::Ptr{Ptr{Cvoid}})
    end
    return nested_as(packed, max(0, length(groups) + 1 - length(levels_of(packed))))
end

"""
    ragged(list; dtype, device, levels, axis)

Packs a vector of arrays, or vectors of those to any depth, into one allocation. Each array is ragged along its last
axis, or along `axis`. Inner levels of one length are dense, unless `levels` says how many are ragged.
"""
function ragged(list::AbstractVector; dtype=nothing, device=nothing, levels::Union{Nothing,Integer}=nothing,
    axis::Union{Nothing,Integer}=nothing)
    return pack(list, device, Int(positive(:levels, levels)), Int(positive(:axis, axis)); dtype=element_option(dtype))
end

row_numbers(from::Ragged, rows) = collect(Int64, eltype(rows) == Bool ? eachindex(from)[rows] : rows)

"Where the values of `take(from, rows)` lie on the packed axis of `from`."
function taken_positions(from::Ragged, rows)
    inner(span, offsets) = offsets[first(span)]+1:offsets[last(span)+1]
    return Int64[i for row in row_numbers(from, rows) for i in foldl(inner, levels_of(from); init=row:row)]
end

"""
    take(ragged, rows)
    ragged[rows]

The outermost rows with these numbers, which may repeat, gathered on the device.
"""
function take(from::Ragged, rows::AbstractVector{<:Integer})
    numbers = row_numbers(from, rows)
    taken = gather(from, nothing; dtype=data_type(eltype(from.values))) do settings, made
        @checked ricci_ragged_take(ragged_handle(from)::Ptr{Cvoid}, numbers::Ptr{Int64}, length(numbers)::Int64,
            settings::Ref{ricci_ragged_options}, made::Ptr{Ptr{Cvoid}})
    end
    return nested_as(taken, from.nesting)
end

Base.getindex(from::Ragged, rows::AbstractVector{<:Integer}) = take(from, rows)

"""
    to_device(value, device; dtype)

Moves all arrays within tuples, named tuples and dictionaries. A vector of arrays becomes a `Ragged`. `dtype` converts
real numbers, and integers stay integers. What is there already, in that type, is not copied.
"""
to_device(value, device; dtype=nothing) =
    move(value, parse_device(device), dtype === nothing ? nothing : real_type(dtype))

move(value, ::DLDevice, _) = value
move(group::Union{Tuple,NamedTuple}, device::DLDevice, dtype) = map(item -> move(item, device, dtype), group)
move(group::AbstractDict, device::DLDevice, dtype) = Dict(key => move(item, device, dtype) for (key, item) in group)

function move(params::Params, device::DLDevice, dtype)
    return is_there(params.flat, device, dtype) ? params :
        Params(params; device, dtype=something(dtype, eltype(params.flat)))
end

function move(array::AbstractArray, device::DLDevice, dtype)
    is_list(array) && return pack(array, device, 0, 0; dtype=element_option(dtype), keeps_integers=true)
    holds_numbers = eltype(array) <: Number || all(item -> item isa Number, array)
    return holds_numbers ? move_numbers(prepare(:array, array), device, dtype) :
        map(item -> move(item, device, dtype), array)
end

move(ragged::Ragged, device::DLDevice, dtype) = nested_as(move_numbers(ragged, device, dtype), ragged.nesting)

function is_there(array::AbstractArray{T}, device::DLDevice, dtype) where {T}
    return device_of(array) == device && (device != CPU || !is_foreign(array)) &&
        (T <: Integer || something(dtype, T) == T)
end

function move_numbers(source::Union{Ragged,AbstractArray}, device::DLDevice, dtype)
    array = values_of(source)
    is_there(array, device, dtype) && return source
    T = eltype(array) <: Integer ? eltype(array) : something(dtype, eltype(array))
    ndims(array) == 0 && return assign!(allocate_on(device, T, ()), array)
    return gather(source, device; dtype=data_type(T)) do settings, made
        @checked ricci_ragged_copy(ragged_handle(source)::Ptr{Cvoid}, settings::Ref{ricci_ragged_options},
            made::Ptr{Ptr{Cvoid}})
    end
end
