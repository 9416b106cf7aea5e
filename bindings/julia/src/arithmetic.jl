# Parameters count and compute as their flat vector does, and keep their layout.

Base.length(params::Params) = length(flat_of(params))
Base.size(params::Params) = size(flat_of(params))
Base.eltype(::Type{<:Params{V}}) where {V} = eltype(V)
Base.ndims(::Type{<:Params}) = 1
Base.iterate(params::Params, state...) = iterate(flat_of(params), state...)
Base.zero(params::Params) = like(params, fill!(similar(flat_of(params)), 0))

struct ParamsStyle <: Broadcast.BroadcastStyle end

Broadcast.broadcastable(params::Params) = params
Broadcast.BroadcastStyle(::Type{<:Params}) = ParamsStyle()
Broadcast.BroadcastStyle(style::ParamsStyle, ::Broadcast.BroadcastStyle) = style

params_in(_) = ()
params_in(params::Params) = (params,)
params_in(lazy::Broadcast.Broadcasted) = mapreduce(params_in, (a, b) -> (a..., b...), lazy.args; init=())

over_vectors(value) = value
over_vectors(params::Params) = flat_of(params)
over_vectors(lazy::Broadcast.Broadcasted{ParamsStyle}) = Broadcast.broadcasted(lazy.f, map(over_vectors, lazy.args)...)

"The first of them. Vectors of one length would be added whatever their blocks mean."
function common_layout(model::Params, others::Params...)
    for other in others
        map(size, blocks_of(other)) == map(size, blocks_of(model)) || refuse("$model and $other have different layouts")
    end
    return model
end

"A result that cannot be parameters, such as that of a comparison, stays as it is."
with_layout(::Params, result) = result
with_layout(model::Params, result::DenseVector{<:Union{Float32,Float64}}) =
    length(result) == length(model) ? like(model, result) : result

function Broadcast.materialize(lazy::Broadcast.Broadcasted{ParamsStyle})
    return with_layout(common_layout(params_in(lazy)...), Broadcast.materialize(over_vectors(lazy)))
end

function Broadcast.materialize!(::ParamsStyle, target, lazy::Broadcast.Broadcasted)
    common_layout(params_in(target)..., params_in(lazy)...)
    Broadcast.materialize!(over_vectors(target), over_vectors(lazy))
    return target
end

Base.:+(a::Params, b::Params) = a .+ b
Base.:-(a::Params, b::Params) = a .- b
Base.:-(params::Params) = .-params
Base.:*(factor::Real, params::Params) = factor .* params
Base.:*(params::Params, factor::Real) = params .* factor
Base.:/(params::Params, divisor::Real) = params ./ divisor
