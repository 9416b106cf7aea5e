# `adapt(CuArray, x)` and `cu(x)` move the one array that a Params or a Ragged has.
module RicciAdaptExt

import Adapt
import Ricci

Adapt.adapt_structure(to, params::Ricci.Params) = Ricci.with_flat(params, Adapt.adapt(to, params.flat))
Adapt.adapt_structure(to, ragged::Ricci.Ragged) = Ricci.with_other_values(ragged, Adapt.adapt(to, ragged.values))

end
