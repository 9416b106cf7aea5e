# Reverse mode as a forward pass that saves what pays, and a backward pass that reads it.

"""
    forward, backward = Ricci.passes(f, names...)

`forward` has further outputs that are worth keeping, which are never rounded. `backward` is like `vjp`, but takes
some outputs of `forward` as further inputs, by name. Do not pass it a rounded result.
"""
function passes(formula::Formula, given::Name...)
    names = String[string(name) for name in given]
    state = state_of(formula)
    @lock state.lock get!(state.derivatives, (passes, names)) do
        first, second = Ref(C_NULL), Ref(C_NULL)
        @checked ricci_formula_passes(formula::Ptr{Cvoid}, names::Ptr{Cstring}, length(names)::Cint,
            first::Ptr{Ptr{Cvoid}}, second::Ptr{Ptr{Cvoid}})
        forward, backward = Handle(destroy_formula, first[]), Handle(destroy_formula, second[])
        rounded = min(formula.typed_outputs, length(formula.outputs))
        settings = formula.base, formula.options, formula.dtype
        return Formula(forward, settings..., rounded), Formula(backward, settings...)
    end::Tuple{Formula,Formula}
end

"Whether the further outputs of `forward` hold anything, and stay within the workspace limit of the call."
function keeps_little(formula::Formula, forward::Formula, arrays::Vector{Any})
    plan = try
        plan_call(forward, arrays)[1]
    catch failure
        failure isa Error && failure.kind == :memory || rethrow()
        return false
    end
    bytes = GC.@preserve plan [prod(shape_of(y); init=sizeof(T)) for (y, T) in zip(plan.outputs, plan.output_types)]
    own = length(formula.outputs)
    held = sum(bytes[1:own]) + sum(array -> length(values_of(array)) * sizeof(eltype(values_of(array))), arrays)
    return 0 < sum(bytes[own+1:end]) <= something(formula.options.workspace_limit, 64 * 2^20 + 4 * held)
end

"What automatic differentiation runs for a gradient by the named inputs: two passes, if anything is worth keeping."
function passes_for(formula::Formula, arrays::Vector{Any}, names::Name...)
    if formula.dtype === nothing
        forward, backward = passes(formula, names...)
        saves = length(forward.outputs) > length(formula.outputs)
        saves && keeps_little(formula, forward, arrays) && return forward, backward
    end
    return formula, pullback_formula(formula, names...)
end
