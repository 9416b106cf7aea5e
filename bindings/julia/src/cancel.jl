# Ctrl-C during a call on the CPU.

struct ricci_cancel_check
    is_cancelled::Ptr{Cvoid}
    state::Ptr{Cvoid}
end

"Lets in a Ctrl-C that waits. Its exception must not unwind C."
function was_interrupted(::Ptr{Cvoid})::Bool
    try
        reenable_sigint(Returns(nothing))
    catch
        return true
    end
    return false
end

set_cancel_check(check::ricci_cancel_check) = @c ricci_set_cancel_check(check::ricci_cancel_check)::ricci_cancel_check

"`job` calls the library, and must not yield, since the check belongs to the thread."
function interruptibly(job::F) where {F}
    disable_sigint() do
        outer = set_cancel_check(ricci_cancel_check(@cfunction(was_interrupted, Bool, (Ptr{Cvoid},)), C_NULL))
        try
            job()
        catch failure
            failure isa Error && failure.kind == :cancelled ? throw(InterruptException()) : rethrow()
        finally
            set_cancel_check(outer)
        end
    end
end
