# Ragged tensors: packed values and their rows.

"""
    Ragged(values, offsets)

Rows of unequal length over `values`, without a copy. The last axis of `values` is the packed one, and row `i` is its
part `offsets[i]+1:offsets[i+1]`. For rows of rows, `offsets` is a tuple with the outermost level first. If
the offsets start past 0, it keeps just the values that they pick, and counts its offsets from there.

A formula reads the axes of a row from the last to the first: `x[s,t,f]` is `x[s][f,t]`.
"""
struct Ragged{V<:AbstractArray}
    values::V
    offsets::Union{Vector{Int64},Tuple{Vararg{Vector{Int64}}}}
    rows::Handle
    nesting::Int # how many dense axes came as nested vectors, which `collect` restores
end

destroy_rows(pointer::Ptr{Cvoid}) = @c ricci_rows_destroy(pointer::Ptr{Cvoid})::Cvoid
rows_equal(a, b) = @c ricci_rows_equal(a::Ptr{Cvoid}, b::Ptr{Cvoid})::Bool
share_rows(rows::Ptr{Cvoid}) = Handle(destroy_rows, @c ricci_rows_share(rows::Ptr{Cvoid})::Ptr{Cvoid})

"`levels` holds the offsets of each, the outermost first. With none, the result is NULL."
function make_rows(levels, device::DLDevice)
    return foldl(levels; init=C_NULL) do outer, offsets
        make_handle(destroy_rows) do made
            @checked ricci_rows_create(Tensors(Any[prepare(:offsets, offsets)])::Ptr{DLTensor}, outer::Ptr{Cvoid},
                device::DLDevice, stream_on(device)::Ptr{Cvoid}, made::Ptr{Ptr{Cvoid}})
        end
    end
end

function read_levels(rows::Ptr{Cvoid})
    rows == C_NULL && return ()
    count = @c ricci_rows_count(rows::Ptr{Cvoid})::Int64
    offsets = copy(unsafe_wrap(Array, @c(ricci_rows_host_offsets(rows::Ptr{Cvoid})::Ptr{Int64}), count + 1))
    return (read_levels(@c ricci_rows_outer(rows::Ptr{Cvoid})::Ptr{Cvoid})..., offsets)
end

"Takes a reference to `rows`."
function over_rows(values::AbstractArray, rows::Ptr{Cvoid}, nesting::Int=0)
    levels = read_levels(rows)
    return Ragged(values, length(levels) == 1 ? levels[1] : levels, share_rows(rows), nesting)
end

function Ragged(values::AbstractArray, offsets::Union{AbstractVector{<:Integer},Tuple{Any,Vararg}}; nesting::Int=0)
    return first(pick_rows(values, offsets, nesting))
end

function as_packed(values::AbstractArray)
    packed = prepare_for_call(:values, values)
    packed isa AbstractArray && ndims(packed) > 0 || refuse("the values must be an array of numbers with an axis")
    return packed isa DenseArray ? packed : assign!(allocate_beside(packed, eltype(packed), size(packed)), packed)
end

"The `Ragged`, and how many of the values lie before its first row."
function pick_rows(values::AbstractArray, offsets, nesting::Int=0)
    packed = as_packed(values)
    levels = Any[on_host(prepare(:offsets, level)) for level in (offsets isa Tuple ? offsets : (offsets,))]
    layout, unused = reversed_layout(packed), Ref{Int64}()
    handle = GC.@preserve packed layout make_handle(destroy_ragged) do made
        @checked ricci_ragged_from_offsets(describe(packed, pointer(layout))::Ref{DLTensor},
            Tensors(levels)::Ptr{DLTensor}, length(levels)::Cint, made::Ptr{Ptr{Cvoid}}, unused::Ref{Int64})
    end
    ragged = GC.@preserve handle begin
        rows = @c ricci_ragged_rows(handle::Ptr{Cvoid})::Ptr{Cvoid}
        total = @c ricci_rows_total(rows::Ptr{Cvoid})::Int64
        over_rows(total == size(packed)[end] ? packed : span_of(packed, unused[], unused[] + total), rows, nesting)
    end
    finalize(handle)
    return ragged, unused[]
end

"The gradient of all of `values`, from that of the part which `pick_rows` kept."
function among_all(values::AbstractArray, gradient::AbstractArray, unused::Int64)
    size(gradient) == size(values) && return gradient
    whole = assign!(allocate_beside(gradient, eltype(gradient), size(values)), 0)
    assign!(span_of(whole, unused, unused + size(gradient)[end]), gradient)
    return whole
end
among_all(::AbstractArray, no_gradient, ::Int64) = no_gradient

levels_of(ragged::Ragged) = ragged.offsets isa Tuple ? ragged.offsets : (ragged.offsets,)
with_values(ragged::Ragged, values::AbstractArray) = Ragged(values, ragged.offsets, ragged.rows, ragged.nesting)

"`with_values` for an array that comes from outside."
function with_other_values(ragged::Ragged, values)
    values === ragged.values && return ragged
    values isa AbstractArray && ndims(values) > 0 && size(values)[end] == size(ragged.values)[end] ||
        refuse("the rows of $ragged do not fit a $(summary(values))")
    return with_values(ragged, as_packed(values))
end

prepare(::Symbol, ragged::Ragged) = ragged
unwrapped(ragged::Ragged) = ragged
device_of(ragged::Ragged) = device_of(ragged.values)
is_foreign(ragged::Ragged) = is_foreign(ragged.values)
is_pending(ragged::Ragged) = is_pending(ragged.values)
wait_for(ragged::Ragged) = wait_for(ragged.values)
allocate_beside(ragged::Ragged, T::Type, dims::Dims) = allocate_beside(ragged.values, T, dims)
values_of(ragged::Ragged) = ragged.values
values_of(array::AbstractArray) = array

rows_of(ragged::Ragged) = Base.unsafe_convert(Ptr{Cvoid}, ragged.rows)
layout_of(ragged::Ragged) = reversed_layout(ragged.values)
describe(ragged::Ragged, layout::Ptr{Int64}) = describe(ragged.values, layout)
reversed_layout(array::AbstractArray) = Int64[reverse(size(array))..., reverse(strides(array))...]

destroy_ragged(pointer::Ptr{Cvoid}) = @c ricci_ragged_destroy(pointer::Ptr{Cvoid})::Cvoid

"The library's view of a `Ragged` or of a dense array, which the caller keeps alive."
function ragged_handle(source::Union{Ragged,AbstractArray})
    layout = reversed_layout(values_of(source))
    return GC.@preserve source layout make_handle(destroy_ragged) do made
        @checked ricci_ragged_create(describe(source, pointer(layout))::Ref{DLTensor}, rows_of(source)::Ptr{Cvoid},
            made::Ptr{Ptr{Cvoid}})
    end
end

"The elements `first+1:last` of the last axis."
function span_of(values::AbstractArray, first::Int64, last::Int64)
    inner = size(values)[1:end-1]
    return part_of(values, first * prod(inner), (inner..., last - first))
end

"A row, over the same memory."
function Base.getindex(ragged::Ragged, row::Integer)
    row in eachindex(ragged) || throw(BoundsError(ragged, row))
    outermost, inner... = levels_of(ragged)
    first, last = outermost[row], outermost[row+1]
    levels = Vector{Int64}[]
    for offsets in inner
        push!(levels, offsets[first+1:last+1] .- offsets[first+1])
        first, last = offsets[first+1], offsets[last+1]
    end
    values = span_of(ragged.values, first, last)
    return isempty(levels) ? values : Ragged(values, Tuple(levels); ragged.nesting)
end

Base.length(ragged::Ragged) = length(levels_of(ragged)[1]) - 1
Base.size(ragged::Ragged) = (length(ragged),)
Base.keys(ragged::Ragged) = Base.OneTo(length(ragged))
Base.firstindex(::Ragged) = 1
Base.lastindex(ragged::Ragged) = length(ragged)
Base.iterate(ragged::Ragged, row::Int=1) = row > length(ragged) ? nothing : (ragged[row], row + 1)
Base.copy(ragged::Ragged) = with_values(ragged, copy(ragged.values))
Base.similar(ragged::Ragged) = with_values(ragged, similar(ragged.values))
Base.:(==)(a::Ragged, b::Ragged) = a.offsets == b.offsets && on_host(a.values) == on_host(b.values)
Base.hash(ragged::Ragged, seed::UInt) = hash(ragged.offsets, hash(on_host(ragged.values), seed))

function nested(array::AbstractArray, depth::Int)
    return depth == 0 ? Array(array) : [nested(slice, depth - 1) for slice in eachslice(array; dims=ndims(array))]
end

"The rows as vectors of arrays in CPU memory, nested as they came."
function Base.collect(ragged::Ragged)
    values, levels = on_host(ragged.values), levels_of(ragged)
    spans(offsets) = [offsets[i]+1:offsets[i+1] for i in 1:length(offsets)-1]
    rows = [nested(selectdim(values, ndims(values), span), ragged.nesting) for span in spans(levels[end])]
    return foldr((offsets, inner) -> [inner[span] for span in spans(offsets)], levels[1:end-1]; init=rows)
end

function Base.show(io::IO, ragged::Ragged)
    print(io, "Ragged(", join(length.(levels_of(ragged)) .- 1, " rows of "), " rows, values ",
        join(size(ragged.values), " x "), " ", eltype(ragged.values), ", ", device_name(device_of(ragged)), ")")
end
