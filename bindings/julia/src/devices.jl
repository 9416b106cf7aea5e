# Devices, and what Ricci asks of an array type. The extension for CUDA.jl answers the same for CuArray.

const CPU = DLDevice(1, 0)
gpu(number::Integer) = DLDevice(2, number)
is_gpu(device::DLDevice) = device.device_type == 2
device_name(device::DLDevice) = is_gpu(device) ? "cuda:$(device.device_id)" : "cpu"

"The names of the devices: \"cpu\", then \"cuda:0\" and so on."
devices() = ["cpu"; ["cuda:$(i - 1)" for i in 1:@c(ricci_cuda_device_count()::Cint)]]

"Who provides arrays and streams on a GPU: Ricci itself, until CUDA.jl is loaded."
abstract type Provider end
struct OwnArrays <: Provider end
const PROVIDER = Ref{Provider}(OwnArrays())

current_gpu(::OwnArrays) = gpu(0)
current_stream(::OwnArrays, ::DLDevice) = C_NULL
stream_on(device::DLDevice)::Ptr{Cvoid} = is_gpu(device) ? current_stream(PROVIDER[], device) : C_NULL

parse_device(device::DLDevice) = device
function parse_device(name)
    found = name isa Name ? match(r"^(?:(cpu)|cuda(?::(\d{1,4}))?)$", string(name)) : nothing
    found === nothing && refuse("device must be :cpu, :cuda or such as \"cuda:1\", not $(repr(name))")
    return found[1] !== nothing ? CPU : found[2] === nothing ? current_gpu(PROVIDER[]) : gpu(parse(Int, found[2]))
end

device_of(@nospecialize(::Any)) = CPU
device_of(::Array) = CPU
device_of(array::Union{SubArray,Adjoint,Transpose,PermutedDimsArray,Base.ReshapedArray,Base.ReinterpretArray}) =
    device_of(parent(array))

# The arrays of AMDGPU.jl, Metal.jl and oneAPI.jl are DenseArrays with pointers, which a CPU must not follow.
is_gpu_array(T::DataType) = T !== Any && (nameof(T) === :AbstractGPUArray || is_gpu_array(supertype(T)))

function device_of(array::DenseArray)
    is_gpu_array(typeof(array)) || return CPU
    throw(Error(:device, "a $(nameof(typeof(array))) is on a GPU that Ricci does not run on: only the CPU and CUDA " *
                         "are supported, so pass Array(x)"))
end

"Whether the memory of an array is not Julia's own."
is_foreign(@nospecialize(::Any)) = false
is_foreign(array::Union{SubArray,Adjoint,Transpose,PermutedDimsArray}) = is_foreign(parent(array))

"Whether work that the default stream does not wait for may still be writing an array. `wait_for` ends that."
is_pending(@nospecialize(::Any)) = false
is_pending(array::Union{SubArray,Adjoint,Transpose,PermutedDimsArray}) = is_pending(parent(array))
wait_for(array::Union{SubArray,Adjoint,Transpose,PermutedDimsArray}) = wait_for(parent(array))

"Whether `address` and `strides` describe an array."
is_strided(@nospecialize(array::Any)) = array isa StridedArray
is_strided(array::Union{Adjoint{<:Real},Transpose{<:Real},PermutedDimsArray}) = is_strided(parent(array))

function address(array::AbstractArray)
    device_of(array) # refuses another vendor's GPU
    return Ptr{Cvoid}(pointer(array))
end
address(array::Union{Adjoint,Transpose,PermutedDimsArray}) = address(parent(array))
function address(view::SubArray{T}) where {T}
    is_foreign(view) || return @invoke address(view::AbstractArray)
    skipped = sum((map(first, parentindices(view)) .- 1) .* strides(parent(view)); init=0)
    return address(parent(view)) + skipped * sizeof(T)
end

const HUGE_PAGE_BYTES = 2 << 20
const MADV_HUGEPAGE = 14

"A new array of the kind of `model`, and on its device."
function allocate_beside(model::AbstractArray, ::Type{T}, dims::Dims) where {T}
    is_foreign(model) && return allocate_beside(parent(model), T, dims)
    array = try
        Array{T}(undef, dims)
    catch failure
        failure isa Union{OutOfMemoryError,ArgumentError} || rethrow()
        throw(Error(:memory, "out of memory: the CPU has no room for $(join(dims, " x ")) $T"))
    end
    # Faulting small pages in takes about as long as a fast kernel does.
    if Sys.islinux() && sizeof(array) >= 2HUGE_PAGE_BYTES
        skipped = mod(-UInt(pointer(array)), HUGE_PAGE_BYTES)
        @ccall madvise((pointer(array) + skipped)::Ptr{Cvoid}, (sizeof(array) - skipped)::Csize_t,
            MADV_HUGEPAGE::Cint)::Cint
    end
    return array
end

const ON_CPU = UInt8[]

function allocate_on(device::DLDevice, ::Type{T}, dims::Dims) where {T}
    return is_gpu(device) ? allocate_on(PROVIDER[], device, T, dims) : allocate_beside(ON_CPU, T, dims)
end

"An array over the elements of the contiguous `whole` after the first `offset`. It keeps that memory alive."
function part_of(whole::Array{T}, offset::Int, dims::Dims) where {T}
    part = unsafe_wrap(Array, pointer(whole) + offset * sizeof(T), dims)
    storage = storage_of(whole)
    # The list of finalizers holds the closure, and so the storage, for as long as anything uses the part. The
    # compiler would drop a finalizer that has no effect.
    finalizer(_ -> Base.donotdelete(storage), storage_of(part))
    return part
end

# The object that reshaped arrays share. Before Julia 1.11, to reshape a vector also forbids moving its memory.
@static if VERSION >= v"1.11"
    storage_of(array::Array) = array.ref.mem
else
    storage_of(array::Array) = (reshape(array, size(array)..., 1); array)
end

function copy_bytes(to_device::DLDevice, to::Ptr{Cvoid}, from_device::DLDevice, from::Ptr{Cvoid}, bytes::Int)
    stream = stream_on(is_gpu(from_device) ? from_device : to_device)
    @checked ricci_memory_copy(to_device::DLDevice, to::Ptr{Cvoid}, from_device::DLDevice, from::Ptr{Cvoid},
        bytes::Csize_t, stream::Ptr{Cvoid})
end

"Between contiguous arrays of one type and length, on any devices."
function copy_memory!(to::AbstractArray{T}, from::AbstractArray{T}) where {T}
    length(to) == length(from) || throw(DimensionMismatch("$(length(from)) elements do not fit $(length(to))"))
    GC.@preserve to from copy_bytes(device_of(to), address(to), device_of(from), address(from), length(to) * sizeof(T))
    return to
end

"An `Array` with the same elements, which is `array` itself if that is one."
on_host(array::Array) = array
on_host(array::AbstractArray) = Array(array)

"Copies a number or an array into the contiguous `target`, between any types and devices."
function assign!(target::AbstractArray{T}, value) where {T}
    value isa Number && return fill!(target, value)
    value isa DenseArray{T} && is_foreign(value) && return copy_memory!(target, value)
    return is_foreign(value) && device_of(value) == device_of(target) ? convert_on_device!(target, value) :
        convert_on_host!(target, value)
end

convert_on_host!(target::AbstractArray{T}, value) where {T} = copy_memory!(target, convert(Array{T}, on_host(value)))

"For a value of another type or layout. The extension for CUDA.jl has a way that stays on the GPU."
convert_on_device!(target::AbstractArray, value) = convert_on_host!(target, value)

converted(::Type{T}, array::AbstractArray{T}) where {T} = array
converted(::Type{T}, array::AbstractArray) where {T} = assign!(allocate_beside(array, T, size(array)), array)

"A number for an array without axes."
unwrapped(array::AbstractArray) = array
unwrapped(array::AbstractArray{<:Any,0}) = on_host(array)[]

real_type(::Type{T}) where {T<:Union{Float32,Float64}} = T
function real_type(dtype)
    name = dtype isa Name ? lowercase(string(dtype)) : ""
    name in ("float32", "float64") || refuse("dtype must be Float32 or Float64, not $(repr(dtype))")
    return name == "float32" ? Float32 : Float64
end
