# A formula made ready as the residuals of some parameters.

const KEPT_MODELS = 4

struct Model
    handle::Handle
    shapes::Vector{Dims} # of the outputs, as the library has them
    levels::Vector{Tuple} # for each output, the offsets of its ragged levels
    device::DLDevice
    rows::KeptRows
end

Base.cconvert(::Type{Ptr{Cvoid}}, model::Model) = model.handle
destroy_model(pointer::Ptr{Cvoid}) = @c ricci_model_destroy(pointer::Ptr{Cvoid})::Cvoid
residual_count(model::Model) = sum(prod, model.shapes)

"A readable array for each input of the formula, or `nothing` where a block supplies it."
function data_beside(formula::Formula, params::Params, given::Tuple, named::NamedTuple)
    arrays = prepare_inputs(formula, (params, given...), named)
    return Any[haskey(params, name) ? nothing : array for (name, array) in zip(formula.inputs, arrays)]
end

function Model(formula::Formula, params::Params, inputs::Tensors, device::DLDevice)
    settings = plan_options(formula.options; device, rows=pointer(inputs.rows))
    handle = make_handle(destroy_model) do made
        @checked ricci_model_create(formula::Ptr{Cvoid}, params::Ptr{Cvoid}, inputs::Ptr{DLTensor},
            settings::Ref{ricci_plan_options}, made::Ptr{Ptr{Cvoid}})
    end
    show_warning(@c ricci_model_warning(handle::Ptr{Cvoid})::Cstring)
    outputs = @c ricci_model_outputs(handle::Ptr{Cvoid})::Ptr{DLTensor}
    positions = eachindex(formula.outputs)
    rows_at(i) = @c ricci_model_output_rows(handle::Ptr{Cvoid}, (i - 1)::Cint)::Ptr{Cvoid}
    levels = Tuple[read_levels(rows_at(i)) for i in positions]
    return Model(handle, Dims[shape_of(unsafe_load(outputs, i)) for i in positions], levels, device, kept_rows(inputs))
end

"Calls `job(model, inputs, visit)`. No other task has the model meanwhile."
function with_model(job::Function, formula::Formula, params::Params, data::Vector{Any}, device)
    state, inputs = state_of(formula), Tensors(data)
    # A model reads lengths on the default stream.
    foreach(wait_for, filter(is_pending, data))
    device = parse_device(something(device, formula.options.device, NO_DEVICE))
    model = take_kept!(state, state.models) do kept
        kept.device == device && has_rows(inputs, kept.rows) &&
            @c ricci_model_accepts(kept::Ptr{Cvoid}, params::Ptr{Cvoid}, inputs::Ptr{DLTensor})::Bool
    end
    model = model === nothing ? Model(formula, params, inputs, device) : model
    result = job(model, inputs, Visit(; params))
    keep!(state, state.models, model, KEPT_MODELS)
    return result
end

"For each output, the place of each of its elements among the library's residuals, which are row-major."
function residual_places(model::Model)
    ends = cumsum(prod.(model.shapes))
    return map(model.shapes, model.levels, ends) do shape, levels, last
        places = collect(reshape(last-prod(shape)+1:last, reverse(shape)))
        length(shape) < 2 || !isempty(levels) ? places : permutedims(places, length(shape):-1:1)
    end
end
