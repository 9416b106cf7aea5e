# Formulas: parsing, derivatives and options.

# Streams hold these field by field, so one more would make the old streams unreadable.
Base.@kwdef struct Options
    device::Union{Nothing,Symbol,String} = nothing
    threads::Union{Nothing,Int} = nothing
    deterministic::Bool = false
    workspace_limit::Union{Nothing,Int} = nothing
    backend::Symbol = :compiled
    cuda_architecture::Union{Nothing,Int} = nothing
end

"What a formula keeps in this process. Plans and models stand with the last used at the end."
struct State
    handle::Handle
    lock::ReentrantLock
    plans::Vector{Any}
    models::Vector{Any}
    derivatives::Dict{Any,Any}
end

State(handle::Handle) = State(handle, ReentrantLock(), [], [], Dict())

"""
    Formula(text; outputs=(), base=1)

Parses a formula. Call it with its inputs, by name or in the order of `f.inputs`; a `Params` in the first place
supplies those that it has. One output comes back as it is, and several as a named tuple. `out=` names existing
memory for them. The outputs are those named, or else the defined names that nothing reads.
"""
mutable struct Formula <: Function
    const text::String
    const inputs::Tuple{Vararg{Symbol}}
    const outputs::Tuple{Vararg{Symbol}}
    const base::Int
    const options::Options
    const dtype::Union{Nothing,DataType}
    const typed_outputs::Int # how many of the first outputs have `dtype`; those after them are not rounded
    @atomic state::State
end

destroy_formula(pointer::Ptr{Cvoid}) = @c ricci_formula_destroy(pointer::Ptr{Cvoid})::Cvoid

function parse_formula(text::String, outputs::Vector{String}, base::Int)
    '\0' in text && throw(Error(:formula, "the formula holds a zero byte"))
    names = Base.cconvert(Ptr{Cstring}, outputs)
    GC.@preserve names make_handle(destroy_formula) do made
        settings = ricci_formula_options(; outputs=Base.unsafe_convert(Ptr{Cstring}, names),
            output_count=length(outputs), base)
        @checked ricci_formula_create(text::Cstring, settings::Ref{ricci_formula_options}, made::Ptr{Ptr{Cvoid}})
    end
end

function Formula(handle::Handle, base::Int, options::Options, dtype=nothing, typed_outputs::Int=typemax(Int))
    text = take_text(text -> @checked ricci_formula_text(handle::Ptr{Cvoid}, text::Ptr{Ptr{UInt8}}))
    input(i) = Symbol(unsafe_string(@c ricci_formula_input_name(handle::Ptr{Cvoid}, (i - 1)::Cint)::Cstring))
    output(i) = Symbol(unsafe_string(@c ricci_formula_output_name(handle::Ptr{Cvoid}, (i - 1)::Cint)::Cstring))
    inputs = ntuple(input, @c ricci_formula_input_count(handle::Ptr{Cvoid})::Cint)
    outputs = ntuple(output, @c ricci_formula_output_count(handle::Ptr{Cvoid})::Cint)
    return Formula(text, inputs, outputs, base, options, dtype, typed_outputs, State(handle))
end

function Formula(text::AbstractString; outputs=(), base::Integer=1)
    names = outputs isa Name ? [string(outputs)] : String[string(name) for name in outputs]
    return Formula(parse_formula(String(text), names, Int(base)), Int(base), Options())
end

"""
    ricci"d[i,j] = a[i] - b[j]"

A `Formula` that is parsed once, where it is written, and keeps its kernels from call to call.
"""
macro ricci_str(text::String)
    return Formula(text)
end

# A formula in a precompiled package comes back without its handle.
function state_of(formula::Formula)
    state = @atomic formula.state
    is_alive(state.handle) && return state
    return @atomic formula.state = State(parse_formula(formula.text, String[], formula.base))
end

Base.cconvert(::Type{Ptr{Cvoid}}, formula::Formula) = state_of(formula).handle
Base.print(io::IO, formula::Formula) = print(io, formula.text)
Base.show(io::IO, formula::Formula) = print(io, "Formula(", repr(formula.text), formula.base == 1 ? ")" : "; base=0)")
Base.show(io::IO, ::MIME"text/plain", formula::Formula) = print(io, "Ricci.Formula\n", rstrip(formula.text))

"""
    options(f; dtype, device, threads, deterministic, workspace_limit, backend, cuda_architecture)

A configured copy. `dtype` is the type of real results: `Float16`, `BFloat16`, `Float32` or `Float64`.
"""
function options(formula::Formula; dtype=formula.dtype, changes...)
    dtype in (nothing, Float32, Float64) || is_16_bit(dtype) ||
        refuse("dtype must be the type Float16, BFloat16, Float32 or Float64, not $(repr(dtype))")
    known = fieldnames(Options)
    for (name, value) in changes
        name in known || refuse_unknown("option", name, (:dtype, known...))
        if name == :backend
            Symbol(value) in (:compiled, :reference) ||
                refuse("backend must be :compiled or :reference, not $(repr(value))")
        elseif name == :deterministic
            value isa Bool || refuse("deterministic must be true or false, not $(repr(value))")
        elseif name == :device
            value === nothing || parse_device(value)
        elseif value !== nothing
            least = name == :workspace_limit ? 0 : 1
            value isa Integer && value >= least ||
                refuse("$name must be a whole number of at least $least, not $(repr(value))")
        end
    end
    merged = merge(NamedTuple{known}(getfield.(Ref(formula.options), known)), changes)
    chosen = Options(; merged..., backend=Symbol(merged.backend))
    return Formula(formula.text, formula.inputs, formula.outputs, formula.base, chosen, dtype, formula.typed_outputs,
        State(state_of(formula).handle))
end

function plan_options(options::Options; more...)
    return ricci_plan_options(;
        device=options.device === nothing ? NO_DEVICE : parse_device(options.device),
        backend=options.backend == :reference,
        threads=min(something(options.threads, 0), 2^20),
        options.deterministic,
        workspace_limit=options.workspace_limit === nothing ? 0 : max(options.workspace_limit, 1),
        cuda_architecture=min(something(options.cuda_architecture, 0), 2^20),
        more...)
end

"`derive` fills the place for a new formula, the first time that `key` is asked for."
function derivative(derive::Function, formula::Formula, key::Tuple, typed_outputs::Int=typemax(Int))::Formula
    state = state_of(formula)
    @lock state.lock get!(state.derivatives, key) do
        Formula(make_handle(derive, destroy_formula), formula.base, formula.options, formula.dtype, typed_outputs)
    end
end

function derivative(formula::Formula, kind::Int, given::Tuple, typed_outputs::Int=typemax(Int))
    names = String[string(name) for name in given]
    return derivative(formula, (kind, names, typed_outputs), typed_outputs) do made
        @checked ricci_formula_derive(formula::Ptr{Cvoid}, kind::Cint, names::Ptr{Cstring}, length(names)::Cint,
            made::Ptr{Ptr{Cvoid}})
    end
end

"All outputs, and then the gradient of the output `of` by each of `given`."
function with_gradient(formula::Formula, of::Union{Nothing,Name}, given::Vector{Symbol})
    names = String.(given)
    return derivative(formula, (of, names), length(formula.outputs)) do made
        @checked ricci_formula_value_and_grad(formula::Ptr{Cvoid}, (of === nothing ? C_NULL : string(of))::Ptr{UInt8},
            names::Ptr{Cstring}, length(names)::Cint, made::Ptr{Ptr{Cvoid}})
    end
end

"Reverse mode: a formula with an input `grad_y` for each real output `y`, which gives `grad_x` for each named `x`."
vjp(formula::Formula, names::Name...) = derivative(formula, 0, names)

"Forward mode: a formula with an input `dot_x` for each named `x`, which gives `dot_y` for each real output `y`."
jvp(formula::Formula, names::Name...) = derivative(formula, 1, names)

"The gradient of the one scalar output, as a formula."
grad(formula::Formula, names::Name...) = derivative(formula, 2, names)

"Like `vjp`, but it also takes those outputs as inputs that it would otherwise compute again."
backward(formula::Formula, names::Name...) = derivative(formula, 3, names)

"""
    Ricci.batch(f, names...)

The formula for many samples at once: the named inputs and all outputs gain a first axis, and the others are shared.
"""
function batch(formula::Formula, given::Name...)
    names = String[string(name) for name in given]
    return derivative(formula, (batch, names), formula.typed_outputs) do made
        @checked ricci_formula_batch(formula::Ptr{Cvoid}, names::Ptr{Cstring}, length(names)::Cint,
            made::Ptr{Ptr{Cvoid}})
    end
end

"For automatic differentiation. A rounded result cannot stand in for the computed one, and no gradient is rounded."
function pullback_formula(formula::Formula, names::Name...)
    return formula.dtype === nothing ? backward(formula, names...) : derivative(formula, 0, names, 0)
end

function has_derivative(formula::Formula, output::Int)
    return @c ricci_formula_output_has_derivative(formula::Ptr{Cvoid}, (output - 1)::Cint)::Bool
end

"False for an input that is only asked for its size."
is_read(formula::Formula, input::Int) = @c(ricci_formula_input_rank(formula::Ptr{Cvoid}, (input - 1)::Cint)::Cint) >= 0
