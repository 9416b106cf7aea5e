# What the plot of a fit shows. The extension for RecipesBase draws it.

const CURVE_POINTS = 500
# Each point of a band takes a solve, so a large problem would keep the picture waiting.
const MOST_POINTS_TIMES_UNKNOWNS = 10^7

as_points(value::Number) = [Float64(value)]
as_points(value) = Vector{Float64}(vec(on_host(values_of(value))))
part_named(outputs, name::Symbol) = outputs isa NamedTuple ? outputs[name] : outputs

"The values of an abscissa or a sigma, for each of the residuals. A vector runs along their last axis."
function spread(value, residuals)
    points, shape = as_points(value), size(values_of(residuals))
    length(points) == prod(shape) && return points
    length(points) == 1 || residuals isa AbstractArray && length(points) == shape[end] ||
        refuse("the abscissa and sigma must have the size of the observations, or of their last axis")
    return repeat(points; inner=prod(shape) ÷ length(points))
end

function default_abscissa(result::FitResult, residuals)
    data = own_data(result.problem)
    names = [name for name in predictor(result).inputs if haskey(data, name) && rank_of(data[name]) > 0]
    shape = size(values_of(residuals))
    fits(name) = size(values_of(data[name])) in (shape, residuals isa AbstractArray ? shape[end:end] : shape)
    return get(sort(filter(fits, names); by=!in((:x, :t))), 1, nothing)
end

"`nothing` unless each prediction follows from its own x alone, so that the model has a curve between them."
function curve_grid(result::FitResult, output::Symbol, name::Symbol, x, fitted, is_logarithmic::Bool)
    shown = filter(value -> isfinite(value) && (value > 0 || !is_logarithmic), x)
    length(shown) > 2 && rank_of(own_data(result.problem)[name]) == 1 || return nothing
    low, high = extrema(shown)
    between = is_logarithmic ? exp.(range(log(low), log(high), CURVE_POINTS)) : range(low, high, CURVE_POINTS)
    # A narrow peak may lie between the points of an even grid.
    grid = sort!(union(between, length(shown) <= 4CURVE_POINTS ? shown : ()))
    some = try
        predict(result, (; name => grid)) # which fails where x is a subscript
        as_points(part_named(predict(result, (; name => x[end:-2:1])), output))
    catch failure
        failure isa Error && failure.kind in (:argument, :bounds) ? Float64[] : rethrow()
    end
    wanted = fitted[end:-2:1]
    return length(some) == length(wanted) && all(isapprox.(some, wanted; rtol=1e-4, nans=true)) ? grid : nothing
end

function curve_of(result::FitResult, output::Symbol, name, x, level, is_logarithmic::Bool)
    fitted = as_points(part_named(predict(result), output))
    grid = name isa Symbol ? curve_grid(result, output, name, x, fitted, is_logarithmic) : nothing
    table = grid === nothing ? nothing : (; name => grid)
    y = grid === nothing ? fitted : as_points(part_named(predict(result, table), output))
    is_line = grid !== nothing || issorted(x; lt=(<=))
    has_band = level !== nothing && is_line && length(y) * length(result.reached) <= MOST_POINTS_TIMES_UNKNOWNS
    has_band || return (; x=something(grid, x), y, is_line, band=nothing)
    model = predictor(result)
    _, _, low, high = propagate(result, model, data_for(result, model, table, (;))[1], level)
    return (; x=something(grid, x), y, is_line, band=map(side -> as_points(part_named(side, output)), (low, high)))
end

"The points and the names of a plot. `abscissa` is the name of an input, or its values."
function picture(result::FitResult; abscissa=nothing, output=nothing, level=0.95, is_logarithmic::Bool=false)
    (; problem), model = result, written_formula(result.problem.residuals)
    compared = problem.residuals isa Comparison ? origins(problem.residuals) :
               [(; name, observed=0, sigma=0) for name in (model === nothing ? (:residual,) : model.outputs)]
    position = output === nothing ? something(findfirst(origin -> origin.observed > 0, compared), 1) :
               findfirst(origin -> origin.name == Symbol(output), compared)
    position === nothing && refuse_unknown("output", output, first.(compared))
    (; name, observed, sigma), data = compared[position], own_data(problem)
    shaped = part_named(result.residuals, name)
    shaped = shaped isa Number ? [shaped] : shaped
    along = abscissa isa Name ? Symbol(abscissa) :
            abscissa === nothing && observed > 0 ? default_abscissa(result, shaped) : abscissa
    along isa Symbol && !haskey(data, along) && refuse_unknown("input", along, keys(data))
    residuals = as_points(shaped)
    x = along === nothing ? as_points(collect(eachindex(residuals))) :
        spread(along isa Symbol ? data[along] : along, shaped)
    x_name = along isa Symbol ? string(along) : along === nothing ? "position" : "x"
    observed > 0 || return (; x, x_name, residuals, residual_name=string(name), y=nothing)
    y, is_poisson = as_points(problem.data[observed]), problem.residuals.is_poisson
    bars = sigma > 0 ? spread(problem.data[sigma], shaped) : is_poisson ? sqrt.(y) : nothing
    residual_name = is_poisson ? "deviance residual" : sigma > 0 ? "(data - fit) / sigma" : "data - fit"
    # What was left out has a residual of exactly 0, which would look like a perfect fit.
    residuals = ifelse.(isnan.(y .+ something(bars, 0)), NaN, -residuals)
    curve = curve_of(result, name, along, x, level, is_logarithmic)
    return (; x, x_name, residuals, residual_name, y, y_name=string(name), bars, curve)
end
