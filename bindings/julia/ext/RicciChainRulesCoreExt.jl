# Formulas under automatic differentiation. The tangent of a Params has the field `flat`, and that of a Ragged `values`.
module RicciChainRulesCoreExt

import ChainRulesCore: ProjectTo, frule, rrule
import Ricci
using ChainRulesCore: @non_differentiable, @opt_out, @thunk, AbstractZero, HasReverseMode, NoTangent, RuleConfig,
    Tangent, ZeroTangent, rrule_via_ad, unthunk
using Ricci: Formula, Params, Ragged, Source, allocate_beside, assign!, blocks_of, evaluate, like, unwrapped, values_of

# ---- Between tangents and arrays ----

zeros_like(array::AbstractArray) = fill!(allocate_beside(array, eltype(array), size(array)), 0)

"A tangent as an array of the type, size and device of `primal`."
function as_array(primal::AbstractArray, thunk)
    tangent = unthunk(thunk)
    tangent isa AbstractZero && return zeros_like(primal)
    length(tangent) == length(primal) || throw(DimensionMismatch("a tangent of $(size(tangent)) for $(size(primal))"))
    is_ready = tangent isa DenseArray{eltype(primal)} && Ricci.device_of(tangent) == Ricci.device_of(primal)
    return is_ready ? reshape(tangent, size(primal)) :
        assign!(allocate_beside(primal, eltype(primal), size(primal)), tangent)
end

function as_array(primal::Ragged, thunk)
    tangent = unthunk(thunk)
    packed = tangent isa AbstractVector ? pack_like(primal, tangent) : part_of_tangent(tangent, :values)
    return Ricci.with_values(primal, as_array(primal.values, packed))
end

"The same for a formula to read, which takes any strides, so that nothing on a GPU is copied."
function as_input(primal, thunk)
    tangent = unthunk(thunk)
    is_readable = primal isa AbstractArray && tangent isa AbstractArray{eltype(primal)} && Ricci.is_foreign(tangent) &&
                  Ricci.is_strided(tangent) && size(tangent) == size(primal) &&
                  Ricci.device_of(tangent) == Ricci.device_of(primal)
    return is_readable ? tangent : as_array(primal, tangent)
end

"From a tangent for each row, of which some may be zero."
function pack_like(primal::Ragged, rows::AbstractVector)
    packed = Ricci.with_values(primal, zeros_like(Ricci.on_host(primal.values)))
    for (number, thunk) in enumerate(rows)
        row = packed[number]
        assign!(values_of(row), values_of(as_row(row, unthunk(thunk))))
    end
    return packed.values
end

as_row(row, tangent) = as_array(row, tangent)
function as_row(row::AbstractArray, tangent::AbstractVector{T}) where {T}
    T <: Number && return as_array(row, tangent)
    slices = eachslice(row; dims=ndims(row))
    return isempty(row) ? row : stack(as_row(Array(slice), unthunk(part)) for (slice, part) in zip(slices, tangent))
end

as_params(params::Params, tangent::AbstractZero) = like(params, zeros_like(params.flat))
as_params(params::Params, tangent) = like(params, as_array(params.flat, tangent.flat))

"`gradient` is shaped like what `Ricci.prepare` made of `given`."
as_tangent(given::Number, gradient::AbstractArray) = ProjectTo(given)(unwrapped(gradient))
as_tangent(given::AbstractArray{<:Union{Real,Complex}}, gradient::AbstractArray) =
    ProjectTo(given)(Ricci.converted(float(eltype(given)), gradient))
as_tangent(::AbstractArray, gradient::AbstractArray) = gradient
as_tangent(given::Ragged, gradient::Ragged) =
    Tangent{typeof(given)}(values=Ricci.converted(eltype(given.values), gradient.values))
function as_tangent(given::AbstractVector, gradient::Ragged)
    is_on_device = Ricci.is_foreign(gradient) && all(Ricci.is_foreign, given)
    return is_on_device ? [row for row in gradient] : collect(Ricci.nested_as(gradient, nesting_of(given, gradient)))
end

nesting_of(list::AbstractVector, packed::Ragged) =
    length(Ricci.flatten_lists(list)[2]) + 1 - length(Ricci.levels_of(packed))

# ---- Calls ----

"A call whose inputs are ready, with the places of those that have a derivative."
struct Call
    sources::Vector{Source}
    arrays::Vector{Any}
    varied::Vector{Int}
end

function Call(formula::Formula, given::Tuple, keywords::NamedTuple)
    out, named = Ricci.split_option(formula, keywords, :out)
    out === nothing || Ricci.refuse("out= cannot be differentiated")
    sources, arrays = Ricci.sources(formula, given, keys(named)), Ricci.prepare_inputs(formula, given, named)
    held = !isempty(given) && given[1] isa Params ? Ricci.frozen(given[1]) : Symbol[]
    varied = filter(eachindex(arrays)) do i
        is_real(arrays[i]) && Ricci.is_read(formula, i) && !(formula.inputs[i] in held)
    end
    return Call(sources, arrays, varied)
end

real_outputs(formula::Formula) = filter(i -> Ricci.has_derivative(formula, i), eachindex(formula.outputs))
is_real(result) = eltype(values_of(result)) <: Union{AbstractFloat,Complex}

function route(gradients::Vector{Any}, call::Call, given::Tuple, named::NamedTuple)
    by_place, by_name = Any[NoTangent() for _ in given], Dict{Symbol,Any}()
    flat = !isempty(given) && given[1] isa Params ? as_params(given[1], ZeroTangent()) : nothing
    for (gradient, source) in zip(gradients, call.sources[call.varied])
        source.kind == :block && assign!(blocks_of(flat)[source.key], gradient)
        source.kind == :value && (by_place[source.key] = as_tangent(given[source.key], gradient))
        source.kind == :keyword && (by_name[source.key] = as_tangent(named[source.key], gradient))
    end
    flat === nothing || (by_place[1] = Tangent{typeof(given[1])}(flat=flat.flat))
    return Tangent{typeof(given)}(by_place...), Tangent{typeof(named)}(; by_name...)
end

function rrule(::typeof(evaluate), formula::Formula, given::Tuple, named::NamedTuple)
    call = Call(formula, given, named)
    has_gradient = !isempty(call.varied) && !isempty(real_outputs(formula))
    forward, reverse =
        has_gradient ? Ricci.passes_for(formula, call.arrays, formula.inputs[call.varied]...) : (formula, nothing)
    kept = Ricci.run_new(forward, call.arrays)
    results = kept[1:length(formula.outputs)]
    function pull_back(thunk)
        cotangent = unthunk(thunk)
        is_constant = cotangent isa AbstractZero || !has_gradient || !any(is_real, results)
        is_constant && return NoTangent(), NoTangent(), ZeroTangent(), ZeroTangent()
        seed(i) = as_input(results[i], length(results) == 1 ? cotangent : getproperty(cotangent, formula.outputs[i]))
        further = reverse.inputs[length(call.arrays)+length(real_outputs(formula))+1:end]
        reused = Any[kept[findfirst(==(name), forward.outputs)] for name in further]
        gradients = Ricci.run_new(reverse, Any[call.arrays; map(seed, real_outputs(formula)); reused])
        return NoTangent(), NoTangent(), route(gradients, call, given, named)...
    end
    return Ricci.as_outputs(formula, results), pull_back
end

part_of_tangent(tangent, key) =
    tangent isa AbstractZero ? tangent : unthunk(key isa Symbol ? getproperty(tangent, key) : tangent[key])

function frule((_, _, dot_given, dot_named), ::typeof(evaluate), formula::Formula, given::Tuple, named::NamedTuple)
    call = Call(formula, given, named)
    results = Ricci.run_new(formula, call.arrays)
    tangents = map(call.sources[call.varied]) do source
        source.kind == :block || return part_of_tangent(source.kind == :value ? dot_given : dot_named, source.key)
        dot_params = part_of_tangent(dot_given, 1)
        dot_params isa AbstractZero ? dot_params : blocks_of(as_params(given[1], dot_params))[source.key]
    end
    is_moved = Bool[!(tangent isa AbstractZero) for tangent in tangents]
    moved, dots = call.varied[is_moved], Any[is_real(result) ? ZeroTangent() : NoTangent() for result in results]
    if !isempty(moved) && any(is_real, results)
        seeds = Any[as_input(array, tangent) for (array, tangent) in zip(call.arrays[moved], tangents[is_moved])]
        found = Ricci.run_new(Ricci.jvp(formula, formula.inputs[moved]...), Any[call.arrays; seeds])
        for (i, dot) in zip(real_outputs(formula), found)
            is_real(results[i]) && (dots[i] = as_tangent(unwrapped(results[i]), dot))
        end
    end
    value = Ricci.as_outputs(formula, results)
    return value, length(dots) == 1 ? dots[1] : Tangent{typeof(value)}(; zip(formula.outputs, dots)...)
end

function rrule(formula::Formula, given...)
    value, pull_back = rrule(evaluate, formula, given, (;))
    function pull_back_by_place(cotangent)
        tangent = pull_back(cotangent)[3]
        return NoTangent(), ntuple(i -> part_of_tangent(tangent, i), length(given))...
    end
    return value, pull_back_by_place
end

function frule((_, dots...), formula::Formula, given...)
    return frule((NoTangent(), NoTangent(), dots, NoTangent()), evaluate, formula, given, (;))
end

# Zygote would take the rule above for f(a; b) too, and call b a constant. This way it goes on to `evaluate`.
@opt_out rrule(::RuleConfig{>:HasReverseMode}, ::Formula, ::Vararg)

@non_differentiable Formula(::AbstractString)
@non_differentiable Ricci.derivative(::Formula, ::Int, ::Tuple)
@non_differentiable Ricci.options(::Formula)
@non_differentiable Ricci.choose_metric(::Any...)
@non_differentiable Ricci.has_type(::Any...)
@non_differentiable Ricci.reject_negative(::Any...)
@non_differentiable Ricci.metric_formula(::Any...)
@non_differentiable Ricci.library_formula(::Any...)
@non_differentiable Ricci.condensing_formula(::Any...)
@non_differentiable Ricci.einsum_formula(::Any...)
@non_differentiable Ricci.neighbors(::Any...)

# ---- Parameters ----

# Zygote applies this to the gradient of an argument, which so has blocks and arithmetic too.
ProjectTo(params::Params) = tangent -> tangent isa AbstractZero ? tangent : as_params(params, unthunk(tangent))
# It does so to the elements of an array too, and adds them to gradients that came another way.
Base.:+(a::Params, b::Union{NamedTuple,Tangent}) = a + as_params(a, b)
Base.:+(a::Union{NamedTuple,Tangent}, b::Params) = b + a

@non_differentiable length(::Params)
@non_differentiable Ricci.copy_frozen(::Any)
rrule(::typeof(Ricci.restore_frozen!), params::Params, copies) =
    Ricci.restore_frozen!(params, copies), tangent -> (NoTangent(), tangent, NoTangent())

layout_among(values::Tuple) = Ricci.common_layout(filter(value -> value isa Params, values)...)
@non_differentiable layout_among(::Any)

broadcast_flat(_, f, values...) =
    Ricci.with_layout(layout_among(values), broadcast(f, map(Ricci.over_vectors, values)...))

function rrule(config::RuleConfig{>:HasReverseMode}, ::typeof(Broadcast.broadcasted), style::Ricci.ParamsStyle, f::F,
    values::Vararg{Any,N}) where {F,N}
    return rrule_via_ad(config, broadcast_flat, style, f, values...)
end

function rrule(::typeof(getindex), params::Params, name::Ricci.Name)
    function pull_back_block(tangent)
        gradient, block = as_params(params, ZeroTangent()), Symbol(name)
        block in Ricci.frozen(params) ||
            assign!(blocks_of(gradient)[block], as_array(blocks_of(params)[block], tangent))
        return NoTangent(), Tangent{typeof(params)}(flat=gradient.flat), NoTangent()
    end
    return params[name], pull_back_block
end

function rrule(::typeof(getproperty), params::Params, name::Symbol)
    name === :flat || return rrule(getindex, params, name)
    pull_back_flat(tangent) = NoTangent(), Tangent{typeof(params)}(flat=as_array(params.flat, tangent)), NoTangent()
    return params.flat, pull_back_flat
end

function rrule(::typeof(like), params::Params, vector::AbstractVector)
    return like(params, vector), tangent -> (NoTangent(), NoTangent(), part_of_tangent(unthunk(tangent), :flat))
end

# ---- Ragged tensors ----

function rrule(::typeof(getindex), ragged::Ragged, number::Integer)
    function pull_back_row(tangent)
        gradient = as_array(ragged, ZeroTangent())
        row = gradient[number]
        assign!(values_of(row), values_of(as_array(row, tangent)))
        return NoTangent(), as_tangent(ragged, gradient), NoTangent()
    end
    return ragged[number], pull_back_row
end

function rrule(::typeof(collect), ragged::Ragged)
    return collect(ragged), tangent -> (NoTangent(), as_tangent(ragged, as_array(ragged, tangent)))
end

function rrule(::Type{Ragged}, values::AbstractArray, offsets::Union{AbstractVector,Tuple})
    ragged, unused = Ricci.pick_rows(values, offsets)
    gradient(tangent) = Ricci.among_all(values, unthunk(part_of_tangent(unthunk(tangent), :values)), unused)
    return ragged, tangent -> (NoTangent(), gradient(tangent), NoTangent())
end

function rrule(::typeof(Ricci.ragged), list::AbstractVector; axis=nothing, more...)
    packed = Ricci.ragged(list; axis, more...)
    function pull_back_packing(tangent)
        axis === nothing || Ricci.refuse("ragged with axis= cannot be differentiated")
        return NoTangent(), as_tangent(list, as_array(packed, tangent))
    end
    return packed, pull_back_packing
end

function rrule(::typeof(Ricci.with_other_values), ragged::Ragged, values::AbstractArray)
    pull_back_values(tangent) = NoTangent(), NoTangent(), part_of_tangent(unthunk(tangent), :values)
    return Ricci.with_other_values(ragged, values), pull_back_values
end

"Adds up on the device, as the derivative of a gather."
function gradient_of_take(from::Ragged, rows::AbstractVector, gradient::Ragged)
    as_matrix(values) = reshape(values, prod(size(values)[1:end-1]), size(values)[end])
    positions = Ricci.taken_positions(from, rows)
    at = assign!(allocate_beside(from, Int64, size(positions)), positions)
    sums = Ricci.vjp(Ricci.ricci"y[f,n] = x[f,at[n]]", :x)(as_matrix(from.values), at, as_matrix(gradient.values))
    return as_tangent(from, Ricci.with_values(from, reshape(sums, size(from.values))))
end

function rrule(::typeof(Ricci.take), from::Ragged, rows::AbstractVector{<:Integer})
    taken = Ricci.take(from, rows)
    # It has the size of the whole data set, and is seldom wanted.
    gradient(tangent) = is_real(from) ? @thunk(gradient_of_take(from, rows, as_array(taken, tangent))) : NoTangent()
    return taken, tangent -> (NoTangent(), gradient(tangent), NoTangent())
end

rrule(::typeof(getindex), from::Ragged, rows::AbstractVector{<:Integer}) = rrule(Ricci.take, from, rows)

@non_differentiable length(::Ragged)

# ---- Moves ----

"The tangent of `given`, on its device and in its type, from that of what `to_device` made of it."
function move_back(given, moved, thunk)
    tangent = unthunk(thunk)
    return tangent isa AbstractZero || moved === given ? tangent : moved_tangent(given, moved, tangent)
end

function values_back(given::AbstractArray{T}, gradient::AbstractArray) where {T}
    stored = T <: AbstractFloat && isconcretetype(T) ? T : eltype(gradient)
    return assign!(allocate_beside(given, stored, size(given)), gradient)
end

moved_tangent(given::Tuple, moved, tangent) =
    Tangent{typeof(given)}((move_back(given[i], moved[i], tangent[i]) for i in eachindex(given))...)
moved_tangent(given::NamedTuple, moved, tangent) = Tangent{typeof(given)}(;
    (name => move_back(given[name], moved[name], getproperty(tangent, name)) for name in keys(given))...)
moved_tangent(given::Params, moved, tangent) =
    Tangent{typeof(given)}(flat=values_back(given.flat, as_params(moved, tangent).flat))

function moved_tangent(given::Ragged, moved, tangent)
    is_real(moved) || return NoTangent()
    return Tangent{typeof(given)}(values=values_back(given.values, as_array(moved, tangent).values))
end

function moved_tangent(given::AbstractArray, moved, tangent)
    moved isa AbstractArray && !(eltype(moved) <: Number) && return map(move_back, given, moved, tangent)
    is_real(moved) || return NoTangent()
    return moved isa Ragged ? as_tangent(given, as_array(moved, tangent)) : values_back(given, as_array(moved, tangent))
end

function rrule(::typeof(Ricci.to_device), value, device; dtype=nothing)
    moved = Ricci.to_device(value, device; dtype)
    return moved, tangent -> (NoTangent(), move_back(value, moved, tangent), NoTangent())
end

key_list(group::AbstractDict) = collect(keys(group))
@non_differentiable key_list(::Any)

move_each(move::Function, group::Union{Tuple,NamedTuple}) = map(move, group)
function move_each(move::Function, group::AbstractDict)
    moved = Dict{keytype(group),Any}()
    for key in key_list(group)
        moved[key] = move(group[key])
    end
    return moved
end

# Zygote keeps the gradient of a dictionary to itself and ignores one from a rule, so it has to see each entry move.
function rrule(config::RuleConfig{>:HasReverseMode}, ::typeof(Ricci.to_device),
    group::Union{Tuple,NamedTuple,AbstractDict}, device; dtype=nothing)
    moved, pull_back = rrule_via_ad(config, move_each, item -> Ricci.to_device(item, device; dtype), group)
    return moved, tangent -> (NoTangent(), pull_back(tangent)[3], NoTangent())
end

end
