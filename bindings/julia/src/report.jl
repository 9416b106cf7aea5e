# What the result of a fit tells: its report, its predictions and their bands.

const STATISTICS = (:chi_square, :reduced_chi_square, :aic, :bic)

written_formula(formula::Formula) = formula
written_formula(comparison::Comparison) = comparison.model
written_formula(::Residuals) = nothing

function summary_of(result::FitResult)
    stop = 0
    while (reason = @c ricci_stop_reason(stop::Cint)::Cstring) != C_NULL && unsafe_string(reason) != result.reason
        stop += 1
    end
    return ricci_fit_summary(; result.cost, result.converged, stop, solver=choice("solver", result.solver, SOLVERS),
        result.iterations, result.dof)
end

"Calls `job` with the result as the library takes it."
function with_described(job::Function, result::FitResult)
    problem, found, known = result.problem, Ref(summary_of(result)), known_covariance(result)
    return together(problem.ranks) do
        known === nothing && require_same_value(result)
        with_problem(problem, result.reached) do model, inputs, visit, settings
            GC.@preserve result model inputs settings found known begin
                described = ricci_fit_result(; model=model.handle.pointer,
                    params=Base.unsafe_convert(Ptr{Cvoid}, result.reached),
                    inputs=inputs isa Tensors ? pointer(inputs.described) : C_NULL,
                    options=pointer_from_objref(settings),
                    summary=Base.unsafe_convert(Ptr{ricci_fit_summary}, found), problem.absolute_sigma,
                    covariance=known === nothing ? C_NULL : pointer(known), base=1)
                visiting(() -> job(described), visit)
            end
        end
    end
end

function statistics(result::FitResult)
    found = Ref(ricci_fit_statistics())
    with_described(result) do described
        @checked ricci_result_statistics(described::Ref{ricci_fit_result}, found::Ref{ricci_fit_statistics})
    end
    return found[]
end

"""
    Ricci.report(result; level=0.95)

Values, errors, intervals at that level, correlations, statistics and warnings, as text.
"""
function report(result::FitResult; level::Real=0.95)
    return take_text() do text
        with_described(result) do described
            @checked ricci_result_report(described::Ref{ricci_fit_result}, level::Cdouble, text::Ptr{Ptr{UInt8}})
        end
    end
end

function predictor(result::Fitted)
    model = written_formula(result.problem.residuals)
    model !== nothing && !isempty(observed_outputs(model)) && return model
    refuse("only a model predicts: write the formula as in 'y[i] ~ a * t[i]'")
end

function own_data((; residuals, data)::Problem)
    residuals isa Residuals && return (;)
    names = (residuals isa Comparison ? residual_formula(residuals) : residuals).inputs
    return (; (name => array for (name, array) in zip(names, data) if array !== nothing)...)
end

"The inputs that are no blocks, and whether numbers stand for vectors, so that the result is that of one point."
function data_for(result::Fitted, formula::Formula, table, given::NamedTuple)
    own, wanted = own_data(result.problem), [name for name in formula.inputs if !haskey(result.reached, name)]
    foreach(name -> name in wanted || refuse_unknown("input", name, wanted), keys(given))
    columns = columns_of(something(table, (;)))
    table === nothing || any(in(wanted), keys(columns)) ||
        refuse("the table has none of the inputs, which are $(join(wanted, ", "))")
    all_data = merge(own, columns, given)
    foreach(name -> haskey(all_data, name) || refuse_unknown("parameter", name, keys(result.reached)), wanted)
    is_point(name) = all_data[name] isa Real && haskey(own, name) && rank_of(own[name]) == 1
    place(value) = is_gpu(device_of(result.reached)) ? to_device(value, device_name(device_of(result.reached))) : value
    data = (name => place(is_point(name) ? [all_data[name]] : with_nan(all_data[name])) for name in wanted)
    return (; data...), any(is_point, wanted)
end

"Of a model, only what it predicts."
function shown_outputs(formula::Formula, outputs, is_point::Bool)
    named = length(formula.outputs) == 1 ? NamedTuple{formula.outputs}((outputs,)) : outputs
    observed = observed_outputs(formula)
    parts = map(isempty(observed) ? named : NamedTuple{Tuple(observed)}(named)) do part
        is_point && part isa AbstractVector && length(part) == 1 ? only(on_host(part)) : part
    end
    return length(parts) == 1 ? only(parts) : parts
end

"""
    Ricci.predict(result, table=nothing; inputs...)

The model at other inputs, by name or from a table. The rest, and blocks, are those of the fit.
"""
function predict(result::Fitted, table=nothing; inputs...)
    model, reached = predictor(result), result.reached
    blocks = (; (name => get(inputs, name, reached[name]) for name in model.inputs if haskey(reached, name))...)
    data, is_point = data_for(result, model, table, Base.structdiff(values(inputs), blocks))
    return shown_outputs(model, model(; blocks..., data...), is_point)
end

"A sigma for each element of the outputs, in the library's order."
function flat_sigma(formula::Formula, quantity::Model, sigmas::Dict)
    flat = ones(residual_count(quantity))
    for (name, places) in zip(formula.outputs, residual_places(quantity))
        sigma = on_host(values_of(get(sigmas, name, fill(1.0))))
        spare = ndims(places) - ndims(sigma)
        spare >= 0 && size(sigma) == size(places)[spare+1:end] ||
            refuse("sigma has the size $(size(sigma)), but the band has $(size(places))")
        view(flat, places) .= reshape(sigma, ntuple(Returns(1), spare)..., size(sigma)...)
    end
    return flat
end

function fill_band(result::FitResult, quantity::Model, inputs, band::ricci_band)
    with_described(result) do described
        @checked ricci_result_band(described::Ref{ricci_fit_result}, quantity::Ptr{Cvoid}, inputs::Ptr{DLTensor},
            band::Ref{ricci_band})
    end
end

function derived_text(::FitResult, text::AbstractString)
    return take_text(made -> @checked ricci_derived_text(text::Cstring, made::Ptr{Ptr{UInt8}}))
end

"The values, errors, lower and upper limits, each as a call gives its outputs. `sigmas` add their noise."
function propagate(result::Fitted, formula::Formula, data::NamedTuple, level::Real, sigmas=nothing)
    0 < level < 1 || refuse("the level must lie between 0 and 1, as 0.95 does, and is $level")
    # A model needs an unknown. The fit still knows what it held fixed.
    is_constant = all(name -> !haskey(result.reached, name) || name in frozen(result.reached), formula.inputs)
    params = is_constant ? unfreeze!(copy(result.reached)) : result.reached
    return with_model(formula, params, data_beside(formula, params, (), data), nothing) do quantity, inputs, _
        found = [zeros(residual_count(quantity)) for _ in 1:4]
        sigma = sigmas === nothing || isempty(sigmas) ? nothing : flat_sigma(formula, quantity, sigmas)
        places = NamedTuple{(:values, :errors, :low, :high)}(pointer.(found))
        band = ricci_band(; level, adds_noise=sigmas !== nothing, sigma=sigma === nothing ? C_NULL : pointer(sigma),
            places...)
        GC.@preserve found sigma fill_band(result, quantity, inputs, band)
        [shaped_residuals(formula, quantity, vector) for vector in found]
    end
end

function own_sigmas((; residuals, data)::Problem, is_moved::Bool)
    found = Dict(name => data[sigma] for (name, observed, sigma) in origins(residuals) if observed > 0 && sigma > 0)
    is_moved && any(sigma -> rank_of(sigma) > 0, values(found)) &&
        refuse("each observation had its own sigma, so state that of the new ones with sigma=")
    return found
end

"""
    low, high = Ricci.band(result, table=nothing; level=0.95, prediction=false, sigma, inputs...)

The limits of the model's confidence band, at inputs as for `predict`. `prediction=true` adds the noise of a new
observation. `sigma` does too, and states its sigma.
"""
function band(result::Fitted, table=nothing; keywords...)
    model, inputs = predictor(result), values(keywords)
    function option(name, default)
        name in model.inputs && !haskey(result.reached, name) && return default
        value, inputs = get(inputs, name, default), Base.structdiff(inputs, NamedTuple{(name,)})
        return value
    end
    level, prediction, sigma = option(:level, 0.95), option(:prediction, false), option(:sigma, nothing)
    data, is_point = data_for(result, model, table, inputs)
    sigmas = sigma !== nothing ? sigma_for_outputs(model, sigma, columns_of(something(table, (;)))) :
             prediction ? own_sigmas(result.problem, table !== nothing || !isempty(inputs)) : nothing
    _, _, low, high = propagate(result, model, data, level, sigmas)
    return shown_outputs(model, low, is_point), shown_outputs(model, high, is_point)
end

"""
    value, error = Ricci.derived(result, text; inputs...)

The value and the standard error of an expression of the parameters, or of the outputs of a formula.
"""
function derived(result::Fitted, text::AbstractString; inputs...)
    model = written_formula(result.problem.residuals)
    whole = derived_text(result, text)
    formula = model === nothing ? Formula(whole) : options(Formula(whole; model.base); model.options.backend)
    value, error = propagate(result, formula, data_for(result, formula, nothing, values(inputs))[1], 0.95)
    return value, error
end
