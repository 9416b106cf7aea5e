# Models that are the user's functions.

"""
    Residuals(; value, jvp, vjp)

A model that is no formula. `value(p)` gives the residuals, `jvp(p, v)` gives J v, and `vjp(p, u)` gives J' u as
`Params`, as a named tuple of blocks or as a flat vector. `p` and `v` are `Params`, and `u` is shaped like the value.
Without the last two, derivatives are taken by differences.
"""
Base.@kwdef struct Residuals
    value::Any
    jvp::Any = nothing
    vjp::Any = nothing
end

# The functions get copies, which they may keep.
function copied_from(visit::Visit, source::Ptr{Cvoid}, dims::Dims)
    flat = visit.params.flat
    array = allocate_beside(flat, eltype(flat), dims)
    GC.@preserve array copy_bytes(device_of(flat), address(array), device_of(flat), source,
        sizeof(eltype(flat)) * prod(dims))
    return array
end

blocks_at(visit::Visit, source::Ptr{Cvoid}) = like(visit.params, copied_from(visit, source, size(visit.params.flat)))

function give(visit::Visit, name::Symbol, target::Ptr{Cvoid}, count::Int, result)
    flat, array = visit.params.flat, prepare(name, result)
    length(array) == count || refuse("$name gave the size $(size(array)), but $count elements are needed")
    assign!(DeviceArray{eltype(flat),1}(nothing, target, (count,), device_of(flat)), array)
end

# The library takes the residuals of functions as one vector, so theirs stay in `vec` order.
function visit_value(visit::Visit, point::Ptr{Cvoid}, result::Ptr{Cvoid}, ::Ptr{Cvoid})::Cint
    return has_failed(visit) do
        give(visit, :value, result, prod(visit.shape), visit.functions.value(blocks_at(visit, point)))
    end
end

function visit_jvp(visit::Visit, point::Ptr{Cvoid}, tangent::Ptr{Cvoid}, result::Ptr{Cvoid}, ::Ptr{Cvoid})::Cint
    return has_failed(visit) do
        give(visit, :jvp, result, prod(visit.shape),
            visit.functions.jvp(blocks_at(visit, point), blocks_at(visit, tangent)))
    end
end

function visit_vjp(visit::Visit, point::Ptr{Cvoid}, cotangent::Ptr{Cvoid}, result::Ptr{Cvoid}, ::Ptr{Cvoid})::Cint
    return has_failed(visit) do
        gradient = visit.functions.vjp(blocks_at(visit, point), unwrapped(copied_from(visit, cotangent, visit.shape)))
        give(visit, :vjp, result, length(visit.params.flat), flat_gradient(visit.params, gradient))
    end
end

flat_gradient(::Params, gradient) = gradient
function flat_gradient(params::Params, gradient::Union{Params,NamedTuple})
    ordered, held = similar(params), frozen(params)
    for name in keys(params)
        name in held || haskey(gradient, name) || refuse("vjp gave nothing for the block '$name'")
        ordered[name] = name in held ? 0 : gradient[name]
    end
    return ordered.flat
end

function with_model(job::Function, functions::Residuals, params::Params, ::Vector{Any}, device)
    visit = Visit(; params, functions, shape=size(prepare(:value, functions.value(copy(params)))))
    callbacks = ricci_callbacks(; residual_count=prod(visit.shape), state=pointer_from_objref(visit),
        value=@cfunction(visit_value, Cint, (Ref{Visit}, Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid})),
        jvp=functions.jvp === nothing ? C_NULL :
            @cfunction(visit_jvp, Cint, (Ref{Visit}, Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid})),
        vjp=functions.vjp === nothing ? C_NULL :
            @cfunction(visit_vjp, Cint, (Ref{Visit}, Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid})))
    settings = ricci_plan_options(; device=parse_device(something(device, NO_DEVICE)))
    handle = make_handle(destroy_model) do made
        @checked ricci_model_create_from_callbacks(callbacks::Ref{ricci_callbacks}, params::Ptr{Cvoid},
            settings::Ref{ricci_plan_options}, made::Ptr{Ptr{Cvoid}})
    end
    return GC.@preserve visit job(Model(handle, Dims[visit.shape], Tuple[()], settings.device, []), C_NULL, visit)
end
