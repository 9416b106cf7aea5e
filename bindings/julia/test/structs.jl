# Each struct that the package declares, against the C compiler's layout of it.

headers = [joinpath(@__DIR__, "..", "..", "..", "include"), joinpath(dirname(dirname(Ricci.libricci)), "include")]
folder = headers[findfirst(path -> isfile(joinpath(path, "ricci", "ricci.h")), headers)]
declared = [name for name in names(Ricci; all=true) if occursin(r"^(DL[A-Z]|ricci_)\w+$", string(name))]
@test length(declared) > 10

facts = ["#include <ricci/$file>" for file in readdir(joinpath(folder, "ricci"))]
for name in declared
    T = getfield(Ricci, name)
    # Options carry their size, so the header's may have grown.
    push!(facts, "_Static_assert(sizeof($name) $(hasfield(T, :size) ? ">=" : "==") $(sizeof(T)), \"$name\");")
    for (i, field) in enumerate(fieldnames(T))
        push!(facts, "_Static_assert(offsetof($name, $field) == $(fieldoffset(T, i)) && " *
                     "sizeof((($name *)0)->$field) == $(sizeof(fieldtype(T, i))), \"$name.$field\");")
    end
end
enums = "LOSS" => Ricci.LOSSES, "SOLVER" => Ricci.SOLVERS, "MINIMIZER" => Ricci.MINIMIZERS
for (prefix, choices) in enums, (i, choice) in enumerate(choices)
    push!(facts, "_Static_assert(RICCI_$(prefix)_$(uppercase(string(choice))) == $(i - 1), \"$choice\");")
end
for (i, kind) in enumerate(Ricci.ERROR_KINDS)
    push!(facts, "_Static_assert(RICCI_ERROR_$(uppercase(string(kind))) == $i, \"$kind\");")
end
push!(facts, "_Static_assert(RICCI_STOP_INTERRUPTED == $(Ricci.STOP_INTERRUPTED), \"interrupted\");")
push!(facts, "_Static_assert(RICCI_END_INTERRUPTED == $(Ricci.END_INTERRUPTED), \"interrupted\");")
@test success(pipeline(`cc -fsyntax-only -I $folder -x c -`; stdin=IOBuffer(join(facts, "\n")), stderr))
