# Flux walks a model to find its arrays, and builds each struct anew around them. A Params shows it one array, `flat`,
# and a Ragged its `values`. Functors also asks for those parts of a gradient, which is a named tuple.
module RicciFunctorsExt

import Functors
import Ricci
using Ricci: Params, Ragged

Functors.@leaf Ricci.Formula
Functors.@leaf Ricci.Handle

# An optimiser changes the vector between the two steps, and its weight decay or momentum would move frozen blocks.
function Functors.functor(::Type{<:Params}, params)
    held = Ricci.copy_frozen(params)
    return (; params.flat), parts -> Ricci.with_flat(Ricci.restore_frozen!(params, held), only(parts))
end

function Functors.functor(::Type{<:Ragged}, ragged)
    return (; ragged.values), parts -> Ricci.with_other_values(ragged, only(parts))
end

end
