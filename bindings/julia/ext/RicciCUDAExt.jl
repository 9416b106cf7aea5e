# With CUDA.jl loaded, what Ricci puts on a GPU is a CuArray, and its work is ordered on the task's stream.
module RicciCUDAExt

import CUDA
import Ricci
using CUDA: CuArray
using Ricci: DLDevice

struct CuArrays <: Ricci.Provider end

function __init__()
    Ricci.PROVIDER[] = CuArrays()
    # These hold NVRTC, cuBLAS and cuSOLVER, and do not load all of them. With a local toolkit they have no artifact.
    for (package, binaries) in Base.loaded_modules
        package.name in ("CUDA_Compiler_jll", "CUDA_Runtime_jll") && isdefined(binaries, :artifact_dir) &&
            binaries.is_available() && Ricci.search_folder(binaries.artifact_dir)
    end
end

on(job::Function, device::DLDevice) = CUDA.device!(job, CUDA.CuDevice(device.device_id))

Ricci.current_gpu(::CuArrays) = Ricci.gpu(CUDA.functional() ? CUDA.deviceid(CUDA.device()) : 0)
Ricci.current_stream(::CuArrays, device::DLDevice) = on(() -> Ptr{Cvoid}(CUDA.stream().handle), device)

function Ricci.allocate_on(::CuArrays, device::DLDevice, ::Type{T}, dims::Dims) where {T}
    CUDA.functional() || throw(Ricci.Error(:device, "CUDA.jl is loaded, but has found no GPU that it can use"))
    return on(() -> CuArray{T}(undef, dims), device)
end

Ricci.device_of(array::CuArray) = Ricci.gpu(CUDA.deviceid(CUDA.device(array)))
Ricci.is_foreign(::CuArray) = true
# The stream of a task does not block the default one. Asking for the address has made it the array's owner.
Ricci.is_pending(::CuArray) = true
Ricci.wait_for(array::CuArray) = on(CUDA.synchronize, Ricci.device_of(array))
Ricci.allocate_beside(model::CuArray, ::Type{T}, dims::Dims) where {T} =
    Ricci.allocate_on(Ricci.device_of(model), T, dims)

# Taking the pointer makes the task's stream the array's owner, after a wait for any other.
Ricci.address(array::CuArray) = on(() -> Ptr{Cvoid}(UInt(pointer(array))), Ricci.device_of(array))

function Ricci.convert_on_device!(target::CuArray, value::CUDA.AnyCuArray)
    on(() -> reshape(target, size(value)) .= value, Ricci.device_of(target))
    return target
end

# A contiguous view of a CuArray is a CuArray, which counts as a user of the memory.
Ricci.part_of(whole::CuArray, offset::Int, dims::Dims) = reshape(view(vec(whole), offset+1:offset+prod(dims)), dims)

end
