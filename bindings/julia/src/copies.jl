# `deepcopy` and `serialize`. Field by field, they would share the library's objects and part blocks from their vector.

Base.deepcopy_internal(::Handle, ::IdDict) = refuse("this object holds a state of the C library, and cannot be copied")
Base.deepcopy_internal(formula::Formula, ::IdDict) = formula
Base.deepcopy_internal(value::Union{Params,Ragged,DeviceArray}, seen::IdDict) = get!(() -> copy(value), seen, value)

"A call that makes a value anew, and that stands for it in a stream."
struct Recipe
    make::Any
    arguments::Tuple
end

restore_formula(text::String, base::Int, chosen::Options, dtype=nothing) =
    Formula(parse_formula(text, String[], base), base, chosen, dtype)
restore_params(blocks::NamedTuple, dtype::Type, device::String, held) = freeze!(Params(blocks; dtype, device), held...)
restore_ragged(values::Array, offsets, nesting::Int, device::String) =
    to_device(Ragged(values, offsets; nesting), device)

function recipe(formula::Formula)
    # A derivative may print past the limits of the parser. That must fail now, and not when the stream is read.
    restore_formula(formula.text, formula.base, formula.options)
    return Recipe(restore_formula, (formula.text, formula.base, formula.options, formula.dtype))
end
recipe(array::DeviceArray) = Recipe(DeviceArray, (Array(array), device_name(array.device)))
function recipe(ragged::Ragged)
    return Recipe(restore_ragged,
        (Array(ragged.values), ragged.offsets, ragged.nesting, device_name(device_of(ragged))))
end
function recipe(params::Params)
    blocks = map(Array, blocks_of(params))
    return Recipe(restore_params, (blocks, eltype(params.flat), device_name(device_of(params)), frozen(params)))
end

for T in (Formula, Params, Ragged, DeviceArray)
    @eval function Serialization.serialize(stream::Serialization.AbstractSerializer, value::$T)
        made = recipe(value)
        Serialization.serialize_type(stream, Recipe)
        Serialization.serialize(stream, (made.make, made.arguments))
    end
end

function Serialization.deserialize(stream::Serialization.AbstractSerializer, ::Type{Recipe})
    make, arguments = Serialization.deserialize(stream)
    return make(arguments...)
end
