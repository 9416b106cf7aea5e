# From a model, its observations and their errors to a formula of residuals and its data.

"How a model is compared with its data. It is plain data, so that a result can be serialized."
struct Comparison
    model::Formula
    sigma_ranks::Vector{Cint} # for each output; -1 for none
    omits_missing::Bool
    is_poisson::Bool
    blocks::Vector{Symbol}
end

function observed_outputs(formula::Formula)
    is_observed(i) = @c ricci_formula_output_is_observed(formula::Ptr{Cvoid}, (i - 1)::Cint)::Bool
    return Symbol[name for (i, name) in enumerate(formula.outputs) if is_observed(i)]
end

function residual_formula((; model, sigma_ranks, omits_missing, is_poisson, blocks)::Comparison)
    return derivative(model, (Comparison, sigma_ranks, omits_missing, is_poisson, blocks)) do made
        names = Params([name => 0.0 for name in blocks])
        GC.@preserve names sigma_ranks begin
            settings = ricci_residual_options(; sigma_ranks=pointer(sigma_ranks), omits_missing,
                params=Base.unsafe_convert(Ptr{Cvoid}, names), loss=is_poisson ? choice("loss", :poisson, LOSSES) : 0)
            @checked ricci_formula_residuals(model::Ptr{Cvoid}, settings::Ref{ricci_residual_options},
                made::Ptr{Ptr{Cvoid}})
        end
    end
end

"For each output of the residuals: its name in the model, and the positions of its observations and its sigma, or 0."
function origins(comparison::Comparison)
    residuals, observed, sigma = residual_formula(comparison), Ref{Cint}(), Ref{Cint}()
    return map(eachindex(residuals.outputs)) do i
        name = @c ricci_residuals_origin(residuals::Ptr{Cvoid}, (i - 1)::Cint, observed::Ref{Cint},
            sigma::Ref{Cint})::Cstring
        (name=Symbol(unsafe_string(name)), observed=observed[] + 1, sigma=sigma[] + 1)
    end
end

function with_model(job::Function, comparison::Comparison, params::Params, data::Vector{Any}, device)
    return with_model(job, residual_formula(comparison), params, data, device)
end

"A named tuple, a dictionary, a vector of named tuples, or any table whose columns are its properties."
columns_of(table::Union{NamedTuple,AbstractDict}) = as_named(table)
columns_of(rows::Vector{<:NamedTuple}) = (; (name => getproperty.(rows, name) for name in keys(first(rows)))...)
function columns_of(table)
    table isa Union{Array,Tuple,Number,AbstractString} && refuse("the data need names, as in data=(; t, y)")
    return (; (Symbol(name) => getproperty(table, name) for name in propertynames(table))...)
end

with_nan(value) = value
function with_nan(array::AbstractArray{T}) where {T}
    T <: AbstractArray && return Missing <: eltype(T) ? map(with_nan, array) : array
    return Missing <: T ? map(value -> ismissing(value) ? NaN : with_nan(value), array) : array
end

rank_of(array::AbstractArray) = ndims(array)
rank_of(rows::Ragged) = length(levels_of(rows)) + ndims(rows.values)

"One sigma serves all observed outputs or, if there is none, all outputs. A name is that of a column."
function sigma_for_outputs(model::Formula, sigma, columns::NamedTuple)
    observed = observed_outputs(model)
    given = sigma isa Union{NamedTuple,AbstractDict} ? pairs(as_named(sigma)) :
            [name => sigma for name in (isempty(observed) ? model.outputs : observed)]
    found = Dict{Symbol,Any}()
    for (output, value) in given
        output in model.outputs || refuse_unknown("output", output, model.outputs)
        value isa Name && !haskey(columns, Symbol(value)) && refuse_unknown("column", value, keys(columns))
        value === nothing || (found[output] = prepare(:sigma, with_nan(value isa Name ? columns[Symbol(value)] : value)))
    end
    return found
end

"What to fit, and an array for each of its inputs. Only beside a plain formula is a further name taken for a mistake."
function compare(model::Formula, params::Params, table, sigma, omits_missing::Bool, is_poisson::Bool)
    columns, observed = columns_of(table), observed_outputs(model)
    for name in model.outputs
        name in observed && haskey(params, name) &&
            refuse("'$name' is observed, so it belongs in the data and not among the parameters")
        haskey(columns, name) && !(name in observed) &&
            refuse("the formula defines '$name', so there is no input '$name' for the data. A fit brings its outputs " *
                   "to zero, so write the difference, or a model, as in '$name[i] ~ ...'")
    end
    sigmas, is_named = sigma_for_outputs(model, sigma, columns), table isa Union{NamedTuple,AbstractDict}
    is_plain = isempty(observed) && isempty(sigmas) && !omits_missing && !is_poisson
    is_read(name) = (name in model.inputs || name in observed) && (is_named || !haskey(params, name))
    data = (; (name => with_nan(column) for (name, column) in pairs(columns) if is_plain && is_named || is_read(name))...)
    is_plain && return model, data_beside(model, params, (), data)
    ranks = Cint[haskey(sigmas, name) ? rank_of(sigmas[name]) : -1 for name in model.outputs]
    comparison = Comparison(model, ranks, omits_missing, is_poisson, collect(keys(params)))
    residuals = residual_formula(comparison)
    added = (residuals.inputs[origin.sigma] => sigmas[origin.name] for origin in origins(comparison) if origin.sigma > 0)
    return comparison, data_beside(residuals, params, (), (; data..., added...))
end

function compare(functions::Residuals, ::Params, table, sigma, omits_missing::Bool, ::Bool)
    isempty(columns_of(table)) || refuse("data is for formulas; functions bring their own")
    sigma === nothing && !omits_missing ||
        refuse("sigma and missing are for formulas; a function weighs its own residuals")
    return functions, []
end
