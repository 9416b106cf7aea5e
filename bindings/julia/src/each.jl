# Many independent fits at once.

"""
The ends of the fits of `fit(...; each)`. The arrays have an element for each; one that could not start has NaN as its
cost. It also has the properties `reason`, `residuals` and `reduced_chi_square`.
"""
struct EachResult{N} <: Fitted
    params::Params
    stderr::Params
    cost::Array{Float64,N}
    first_cost::Array{Float64,N}
    converged::Array{Bool,N}
    stop::Array{Int32,N}
    iterations::Array{Int32,N}
    evaluations::Array{Int32,N}
    dof::Array{Int64,N}
    indices::String
    problem::Problem
    reached::Params # the user may go on to change `params`
end

"Calls `job(call, model, options)` with the fits as the library takes them."
function with_fits(job::Function, problem::Problem, params::Params, indices::String, absolute_sigma::Bool)
    return with_problem(problem, params) do model, inputs, visit, settings
        each, value = Ref(C_NULL), Ref{Any}()
        @checked ricci_model_split(model::Ptr{Cvoid}, params::Ptr{Cvoid}, inputs::Ptr{DLTensor}, indices::Cstring,
            settings.stream::Ptr{Cvoid}, each::Ptr{Ptr{Cvoid}})
        GC.@preserve params model inputs settings begin
            call = ricci_each_call(; each=each[], params=Base.unsafe_convert(Ptr{Cvoid}, params),
                inputs=pointer(inputs.described), options=pointer_from_objref(settings), absolute_sigma)
            visiting(() -> value[] = job(call, model, settings), visit)
        end
        value[]
    end
end

function with_fits(job::Function, result::EachResult, absolute_sigma::Bool=result.problem.absolute_sigma)
    return with_fits(job, result.problem, result.reached, result.indices, absolute_sigma)
end

function fit_each(problem::Problem, point::Params, each)
    problem.residuals isa Residuals && refuse("'each' needs a formula, whose indices it can see")
    problem.ranks === nothing || refuse("fits with 'each' take no ranks: let each rank make its own")
    names = each isa Name ? (each,) : each
    names isa Union{Tuple,AbstractVector} && all(name -> name isa Name, names) ||
        refuse("each names an index of the outputs, as in each=:s, or several; it is $(repr(each))")
    indices, errors, found = join(names, ","), zeros(length(point.flat)), nothing
    try
        with_fits(problem, point, indices, problem.absolute_sigma) do call, _, _
            extents = (@c(ricci_each_extent(call.each::Ptr{Cvoid}, n::Cint)::Int64) for n in Iterators.countfrom(0))
            dims = Tuple(Iterators.takewhile(>(0), extents))
            arrays = (cost=zeros(dims), first_cost=zeros(dims), converged=zeros(Bool, dims), stop=zeros(Int32, dims),
                iterations=zeros(Int32, dims), evaluations=zeros(Int32, dims), dof=zeros(Int64, dims))
            GC.@preserve arrays errors begin
                results = ricci_each_results(; map(pointer, arrays)..., standard_errors=pointer(errors),
                    call.absolute_sigma)
                @checked ricci_each_fit(call.each::Ptr{Cvoid}, call.params::Ptr{Cvoid}, call.inputs::Ptr{DLTensor},
                    call.options::Ptr{Cvoid}, results::Ref{ricci_each_results})
            end
            found = arrays
        end
    catch failure
        # After Ctrl-C the fits that were finished are kept.
        failure isa InterruptException && found !== nothing || rethrow()
    end
    own_data!(problem)
    return EachResult(point, like(point, errors), found..., indices, problem, copy(point))
end

function find_errors(call::ricci_each_call, covariance::Ptr{Cdouble}=Ptr{Cdouble}(0))
    results = ricci_each_results(; covariance, call.absolute_sigma)
    @checked ricci_each_errors(call.each::Ptr{Cvoid}, call.params::Ptr{Cvoid}, call.inputs::Ptr{DLTensor},
        call.options::Ptr{Cvoid}, results::Ref{ricci_each_results})
end

"Of many fits it has a matrix for each, as in `covariance(result)[:, :, s]`. Their unknowns come block by block."
function covariance(result::EachResult, name::Union{Nothing,Name}=nothing;
    absolute_sigma::Bool=result.problem.absolute_sigma)
    part = name === nothing ? eachindex(result.reached.flat) : slice(result.reached, name)
    return with_fits(result, absolute_sigma) do call, _, _
        count = @c ricci_each_unknown_count(call.each::Ptr{Cvoid})::Int64
        place(k) = 1 + @c ricci_each_place(call.each::Ptr{Cvoid}, 0::Int64, (k - 1)::Int64)::Int64
        own = filter(in(part) ∘ place, 1:count)
        isempty(own) && refuse("the block '$name' holds no unknowns of the fits")
        matrices = allocate_on(CPU, Float64, (count, count, size(result.cost)...))
        GC.@preserve matrices find_errors(call, pointer(matrices))
        name === nothing ? matrices : matrices[own, own, axes(result.cost)...]
    end
end

function find_residuals(result::EachResult)
    return with_fits(result) do call, model, settings
        vector = similar(result.reached.flat, residual_count(model))
        settings.residuals = address(vector)
        GC.@preserve vector find_errors(call)
        shaped_residuals(result.problem.residuals, model, on_host(vector))
    end
end

"Of many fits: how they ended, and how each unknown spreads over those that converged."
function report(result::EachResult)
    return take_text() do text
        GC.@preserve result with_fits(result) do call, _, _
            results = ricci_each_results(; cost=pointer(result.cost), stop=pointer(result.stop), dof=pointer(result.dof),
                standard_errors=pointer(result.stderr.flat))
            @checked ricci_each_report(call.each::Ptr{Cvoid}, call.params::Ptr{Cvoid}, results::Ref{ricci_each_results},
                text::Ptr{Ptr{UInt8}})
        end
    end
end

function fill_band(result::EachResult, quantity::Model, inputs, band::ricci_band)
    with_fits(result) do call, _, _
        @checked ricci_each_band(call::Ref{ricci_each_call}, quantity::Ptr{Cvoid}, inputs::Ptr{DLTensor},
            band::Ref{ricci_band})
    end
end

function derived_text(result::EachResult, text::AbstractString)
    return with_fits(result) do call, _, _
        take_text(made -> @checked ricci_each_derived_text(call.each::Ptr{Cvoid}, text::Cstring, made::Ptr{Ptr{UInt8}}))
    end
end

function Base.getproperty(result::EachResult, name::Symbol)
    name === :residuals && return find_residuals(result)
    name === :reduced_chi_square && return 2 .* result.cost ./ result.dof
    name === :reason || return getfield(result, name)
    reasons = Dict(stop => unsafe_string(@c ricci_each_reason(stop::Cint)::Cstring) for stop in unique(result.stop))
    return [reasons[stop] for stop in result.stop]
end

Base.propertynames(::EachResult) = (fieldnames(EachResult)..., :reason, :residuals, :reduced_chi_square)

function Base.show(io::IO, result::EachResult)
    print(io, "EachResult(", count(result.converged), " of ", length(result.converged), " fits converged; ",
        result.params, ")")
end
