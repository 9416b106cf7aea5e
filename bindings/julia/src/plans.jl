# A formula made ready for some arrays: it allocates the results and runs.

const KEPT_PLANS = 64

struct Plan
    handle::Handle
    home::DLDevice # of the arrays, which is the CPU also for a plan that stages them on a GPU
    device::DLDevice
    outputs::Vector{DLTensor}
    output_types::Vector{DataType}
    rows::KeptRows
    is_for_new_arrays::Bool
    workspace_size::Int
    needs_wait::Bool
end

Base.cconvert(::Type{Ptr{Cvoid}}, plan::Plan) = plan.handle
destroy_plan(pointer::Ptr{Cvoid}) = @c ricci_plan_destroy(pointer::Ptr{Cvoid})::Cvoid

without_data(tensor::DLTensor) =
    DLTensor(C_NULL, tensor.device, tensor.ndim, tensor.dtype, tensor.shape, tensor.strides, 0)

"""
Calls `create(described)`, which may read lengths from the inputs, on the default stream. Few formulas do, and each new
ragged batch comes here, so a first try withholds what is pending in place of waiting for it.
"""
function with_settled_lengths(create::Function, inputs::Tensors)
    pending = findall(is_pending, inputs.arrays)
    isempty(pending) && return create(inputs)
    withheld = copy(inputs.described)
    withheld[pending] = map(without_data, withheld[pending])
    try
        return GC.@preserve inputs create(withheld)
    catch failure
        failure isa Error && failure.kind == :argument || rethrow()
    end
    foreach(wait_for, inputs.arrays[pending])
    return create(inputs)
end

function Plan(formula::Formula, inputs::Tensors, outputs::Union{Nothing,Tensors}, home::DLDevice)
    settings = plan_options(formula.options; column_major=true, rows=pointer(inputs.rows))
    dtype = formula.dtype === nothing ? DLDataType(0, 0, 0) : data_type(formula.dtype)
    stated = [i <= formula.typed_outputs ? dtype : DLDataType(0, 0, 0) for i in eachindex(formula.outputs)]
    handle = GC.@preserve stated make_handle(destroy_plan) do made
        types = ricci_type_options(; dtype, output_types=pointer(stated))
        with_settled_lengths(inputs) do described
            @checked ricci_plan_create_typed(formula::Ptr{Cvoid}, described::Ptr{DLTensor},
                something(outputs, C_NULL)::Ptr{DLTensor}, settings::Ref{ricci_plan_options},
                types::Ref{ricci_type_options}, made::Ptr{Ptr{Cvoid}})
        end
    end
    show_warning(@c ricci_plan_warning(handle::Ptr{Cvoid})::Cstring)
    described = @c ricci_plan_outputs(handle::Ptr{Cvoid})::Ptr{DLTensor}
    results = [unsafe_load(described, i) for i in eachindex(formula.outputs)]
    output_types = DataType[result.dtype == dtype ? formula.dtype : element_type(result) for result in results]
    return Plan(handle, home, @c(ricci_plan_device(handle::Ptr{Cvoid})::DLDevice),
        results, output_types, kept_rows(inputs), outputs === nothing,
        @c(ricci_plan_workspace_size(handle::Ptr{Cvoid})::Csize_t), @c(ricci_plan_needs_wait(handle::Ptr{Cvoid})::Bool))
end

function accepts(plan::Plan, inputs::Tensors, outputs::Union{Nothing,Tensors}, home::DLDevice)
    plan.home == home && (outputs !== nothing || plan.is_for_new_arrays) && has_rows(inputs, plan.rows) || return false
    return @c ricci_plan_accepts(plan::Ptr{Cvoid}, inputs::Ptr{DLTensor},
        something(outputs, plan.outputs)::Ptr{DLTensor})::Bool
end

"Removes the last of `kept` that fits and returns it, or else `nothing`."
function take_kept!(fits::F, state::State, kept::Vector{Any}) where {F}
    @lock state.lock begin
        position = findlast(fits, kept)
        return position === nothing ? nothing : popat!(kept, position)
    end
end

function keep!(state::State, kept::Vector{Any}, item, limit::Int)
    @lock state.lock length(push!(kept, item)) > limit && popfirst!(kept)
    return item
end

function plan_for(formula::Formula, inputs::Tensors, outputs::Union{Nothing,Tensors}, home::DLDevice)::Plan
    state = state_of(formula)
    found = take_kept!(kept -> accepts(kept::Plan, inputs, outputs, home), state, state.plans)
    plan = found === nothing ? Plan(formula, inputs, outputs, home) : found::Plan
    is_for_one_call = @c ricci_plan_reads_lengths(plan::Ptr{Cvoid})::Bool
    return is_for_one_call ? plan : keep!(state, state.plans, plan, KEPT_PLANS)
end

output_rows(plan::Plan, position::Int) = @c ricci_plan_output_rows(plan::Ptr{Cvoid}, (position - 1)::Cint)::Ptr{Cvoid}

function allocate_output(plan::Plan, position::Int, home)
    GC.@preserve plan begin
        described, T, rows = plan.outputs[position], plan.output_types[position], output_rows(plan, position)
        rows == C_NULL && return allocate_beside(home, T, shape_of(described))
        return over_rows(allocate_beside(home, T, reverse(shape_of(described))), rows)
    end
end

function run!(plan::Plan, inputs::Tensors, outputs::Tensors)
    if !is_gpu(plan.home)
        return interruptibly() do
            @checked ricci_plan_run_from_host(plan::Ptr{Cvoid}, inputs::Ptr{DLTensor}, outputs::Ptr{DLTensor})
        end
    end
    stream = stream_on(plan.device)
    workspace = plan.workspace_size == 0 ? C_NULL : create_memory(plan.device, plan.workspace_size)
    try
        @checked ricci_plan_run(plan::Ptr{Cvoid}, inputs::Ptr{DLTensor}, outputs::Ptr{DLTensor}, workspace::Ptr{Cvoid},
            stream::Ptr{Cvoid})
        plan.needs_wait && @checked ricci_plan_wait(plan::Ptr{Cvoid}, workspace::Ptr{Cvoid}, stream::Ptr{Cvoid})
    finally
        destroy_memory(plan.device, workspace)
    end
    return nothing
end
