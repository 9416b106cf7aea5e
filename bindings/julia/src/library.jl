# Finding the C library, calling it, and owning what it hands out.

"""
    Ricci.Error

What Ricci throws. Its `kind` is `:formula`, `:argument`, `:bounds`, `:memory`, `:device`, `:file`, `:callback`,
`:ranks` or `:cancelled`.
"""
struct Error <: Exception
    kind::Symbol
    message::String
end

Base.showerror(io::IO, error::Error) = print(io, "Ricci.Error: ", error.message)

const ERROR_KINDS = (:formula, :argument, :bounds, :memory, :device, :file, :callback, :ranks, :cancelled)

function Error(error::ricci_error)
    bytes = collect(error.message)
    return Error(get(ERROR_KINDS, error.status, :callback), String(bytes[1:findfirst(iszero, bytes)-1]))
end

const Name = Union{Symbol,AbstractString}

refuse(message::String) = throw(Error(:argument, message))

function refuse_unknown(kind::String, name, known)
    refuse("there is no $kind '$name'; the $(kind)s are $(join(known, ", "))")
end

"For an option whose default the library takes as 0."
function positive(name::Symbol, value)
    value === nothing && return 0
    value isa Real && value > 0 || refuse("$name must be above 0, not $(repr(value))")
    return value
end

libricci::String = ""

function find_library()
    noted = joinpath(dirname(@__DIR__), "deps", "library.txt")
    return global libricci = get(() -> isfile(noted) ? readchomp(noted) : "libricci.so.0", ENV, "RICCI_LIBRARY")
end

function __init__()
    try
        Libdl.dlopen(find_library())
    catch failure
        error("the C library of Ricci did not load. Run `import Pkg; Pkg.build(\"Ricci\")`, or set " *
              "RICCI_LIBRARY to its path.\n" * sprint(showerror, failure))
    end
end

"`@ccall` for a function of the library."
macro c(signature::Expr)
    call, result = signature.args
    return esc(:(@ccall libricci.$(call.args[1])($(call.args[2:end]...))::$result))
end

"The same for a function that returns a status and takes an error last, which is thrown."
macro checked(call::Expr)
    error = gensym(:error)
    return esc(quote
        $error = $ricci_error()
        0 == @c($(call.args[1])($(call.args[2:end]...), $error::Ref{$ricci_error})::Cint) || throw($Error($error))
        nothing
    end)
end

"An object of the library, which ends when the collector finds this unused."
mutable struct Handle
    pointer::Ptr{Cvoid}

    Handle() = new(C_NULL)
    function Handle(destroy::Function, pointer::Ptr{Cvoid})
        return finalizer(new(pointer)) do handle
            destroy(handle.pointer)
            handle.pointer = C_NULL
        end
    end
end

"`create` is given the place for the new object."
function make_handle(create::Function, destroy::Function)
    made = Ref(C_NULL)
    create(made)
    return Handle(destroy, made[])
end

# Precompilation and serialization store every pointer as NULL.
is_alive(handle::Handle) = handle.pointer != C_NULL

function Base.unsafe_convert(::Type{Ptr{Cvoid}}, handle::Handle)
    is_alive(handle) || refuse("this object was made in another process, or while precompiling")
    return handle.pointer
end

"`write` is given the place for a string that the library allocates."
function take_text(write::Function)
    text = Ref{Ptr{UInt8}}()
    write(text)
    copied = unsafe_string(text[])
    @c ricci_text_destroy(text[]::Ptr{UInt8})::Cvoid
    return copied
end

show_warning(text::Cstring) = text == C_NULL || @warn unsafe_string(text) maxlog = 1

"Names a folder in which to look for a C compiler and for NVIDIA's libraries, such as an artifact."
search_folder(folder::AbstractString) = @checked ricci_search_folder(folder::Cstring)

"The version of the C library."
version() = VersionNumber(unsafe_string(@c ricci_version()::Cstring))

"The text of each formula that `use` can bring in, by name."
function library()
    names = [unsafe_string(@c ricci_library_name((i - 1)::Cint)::Cstring) for i in 1:@c(ricci_library_count()::Cint)]
    return Dict(name => unsafe_string(@c ricci_library_text(name::Cstring)::Cstring) for name in names)
end
