# Calling a formula.

"Where a call has the value of an input: at a place among its values, under a keyword, or in a block."
struct Source
    kind::Symbol
    key::Union{Int,Symbol}
end

refuse_missing(name::Symbol) =
    refuse("no value was given for '$name'" * (name == :π ? "; the constant is written pi" : ""))

function sources(formula::Formula, @nospecialize(values::Tuple), @nospecialize(names::Tuple))
    has_params = !isempty(values) && values[1] isa Params
    blocks = has_params ? keys(values[1]) : ()
    found, next = Source[], 1 + has_params
    for name in names
        name in formula.inputs || refuse_unknown("input", name, formula.inputs)
    end
    for name in formula.inputs
        source = name in blocks ? Source(:block, name) :
                 next <= length(values) ? Source(:value, next) : Source(:keyword, name)
        next += source.kind == :value
        source.kind != :keyword && name in names && refuse("the input '$name' is given twice")
        source.kind == :keyword && !(name in names) && refuse_missing(name)
        push!(found, source)
    end
    next > length(values) ||
        refuse("$(length(values) - has_params) values were given, but the inputs are $(join(formula.inputs, ", "))")
    return found
end

function value_at(source::Source, @nospecialize(values::Tuple), @nospecialize(named::NamedTuple))
    holder = source.kind == :block ? blocks_of(values[1]) : source.kind == :value ? values : named
    return holder[source.key]
end

"A readable array for each input, in order."
function prepare_inputs(formula::Formula, @nospecialize(values::Tuple), @nospecialize(named::NamedTuple))
    arrays = Any[]
    for (i, source) in enumerate(sources(formula, values, keys(named)))
        push!(arrays, prepare_for_call(formula.inputs[i], value_at(source, values, named)))
    end
    return arrays
end

"Takes an option out of the keywords of a call, unless the formula has an input of that name."
function split_option(formula::Formula, @nospecialize(named::NamedTuple), name::Symbol, default=nothing)
    (!haskey(named, name) || name in formula.inputs) && return default, named
    return named[name], Base.structdiff(named, NamedTuple{(name,)})
end

function plan_call(formula::Formula, arrays::Vector{Any})
    inputs, home = Tensors(arrays), home_of(arrays)
    return plan_for(formula, inputs, nothing, device_of(home)::DLDevice), inputs, home
end

function run_new(formula::Formula, arrays::Vector{Any})
    plan, inputs, home = plan_call(formula, arrays)
    results = Any[allocate_output(plan, position, home) for position in eachindex(plan.outputs)]
    run!(plan, inputs, Tensors(results))
    return results
end

function run_into(formula::Formula, arrays::Vector{Any}, out)
    results = out isa NamedTuple ? Any[get(out, name, nothing) for name in formula.outputs] :
        out isa Tuple ? Any[out...] : Any[out]
    length(results) == length(formula.outputs) ||
        refuse("out= needs an array for each of $(join(formula.outputs, ", "))")
    home = device_of(home_of([arrays; results]))
    for (name, result) in zip(formula.outputs, results)
        result !== nothing && prepare_for_call(name, result) === result && device_of(result) == home ||
            refuse("out= for '$name' must be a strided array of the result's type, on $(device_name(home))")
    end
    inputs, outputs = Tensors(arrays), Tensors(results)
    plan = plan_for(formula, inputs, outputs, home)
    for (position, name) in enumerate(formula.outputs)
        is_alike = GC.@preserve plan outputs rows_equal(outputs.rows[position], output_rows(plan, position))
        is_alike || refuse("out= for '$name' must have the rows of the result")
    end
    run!(plan, inputs, outputs)
    return results
end

function as_outputs(formula::Formula, results::Vector{Any})
    return length(results) == 1 ? unwrapped(results[1]) : NamedTuple{formula.outputs}(Tuple(map(unwrapped, results)))
end

# Every call comes here with its keywords as one argument, since the rules of automatic differentiation give none to
# keywords.
function evaluate(formula::Formula, @nospecialize(values::Tuple), @nospecialize(keywords::NamedTuple))
    out, named = split_option(formula, keywords, :out)
    arrays = prepare_inputs(formula, values, named)
    return as_outputs(formula, out === nothing ? run_new(formula, arrays) : run_into(formula, arrays, out))
end

(formula::Formula)(given...; named...) = evaluate(formula, given, values(named))

"The kernels, schedules, workspace and generated source for these inputs."
function explain(formula::Formula, given...; named...)
    plan, _ = plan_call(formula, prepare_inputs(formula, given, values(named)))
    return take_text(text -> @checked ricci_plan_explain(plan::Ptr{Cvoid}, text::Ptr{Ptr{UInt8}}))
end

"The bytes that a call with these inputs uses beyond them and its outputs."
function workspace_size(formula::Formula, given...; named...)
    return plan_call(formula, prepare_inputs(formula, given, values(named)))[1].workspace_size
end

function room_for_gradient(params::Params, out)
    out === nothing && return similar(params)
    is_alike = out isa Params && map(size, blocks_of(out)) == map(size, blocks_of(params))
    is_alike && device_of(out) == device_of(params) ||
        refuse("out= must be parameters of the same layout, on the same device")
    return out
end

"""
    value, gradient = value_and_grad(f, params, values...; of, out, inputs...)

The outputs, and from the same pass the gradient of one in the layout of `params`. Among several outputs, `of` names
that one. `out` names existing parameters for the gradient. Blocks that are frozen, or that `f` does not read, get 0.
"""
function value_and_grad(formula::Formula, params::Params, given...; keywords...)
    of, named = split_option(formula, values(keywords), :of)
    out, named = split_option(formula, named, :out)
    gradient, arrays = room_for_gradient(params, out), prepare_inputs(formula, (params, given...), named)
    return write_gradient!(gradient, formula, arrays, of, frozen(params)), gradient
end

function write_gradient!(@nospecialize(gradient::Params), formula::Formula, arrays::Vector{Any}, of,
    held::Vector{Symbol})
    blocks, count = blocks_of(gradient), length(formula.outputs)
    names = Symbol[name for name in keys(blocks) if name in formula.inputs && !(name in held)]
    plan, inputs, home = plan_call(with_gradient(formula, of, names), arrays)
    results = Any[allocate_output(plan, position, home) for position in 1:count]
    for (position, name) in enumerate(names)
        # Data of another type makes the call compute in that, and blocks without axes may be on the CPU beside a GPU.
        is_direct = plan.output_types[count+position] == eltype(blocks[name]) &&
                    device_of(gradient) == plan.home
        push!(results, is_direct ? blocks[name] : allocate_output(plan, count + position, home))
    end
    run!(plan, inputs, Tensors(results))
    for (name, block) in pairs(blocks)
        position = findfirst(==(name), names)
        written = position === nothing ? 0 : results[count+position]
        written === block || assign!(block, written)
    end
    return as_outputs(formula, results[1:count])
end
