# A bidirectional LSTM as a layer of Flux, below a Dense. It takes sequences of unequal length, and pads none.
using Flux
using Random
using Ricci

struct BLSTM{P}
    weights::P
end
Flux.@layer BLSTM

function BLSTM((features, units)::Pair)
    small(dims...) = (2 * rand(Float32, dims...) .- 1) / sqrt(Float32(units))
    return BLSTM(Params(W=small(2, 4, units, features), R=small(2, 4, units, units), b=small(2, 4, units)))
end

"A column for each frame of all sequences."
(layer::BLSTM)(x::Ragged) = ricci"use lstm; h = blstm(x, W, R, b)"(layer.weights; x).values

# A frame's label says whether the first feature is larger in the frame before it, or in the one after it.
function make_data(count, features)
    xs = [randn(Float32, features, rand(5:30)) for _ in 1:count]
    height(x, t) = t in axes(x, 2) ? x[1, t] : 0
    return ragged(xs), ragged([[height(x, t - 1) > height(x, t + 1) ? 1 : 2 for t in axes(x, 2)] for x in xs])
end

Random.seed!(1)
train, (test_x, test_labels) = make_data(512, 4), make_data(128, 4)
model = Chain(BLSTM(4 => 16), Dense(32 => 2))
state = Flux.setup(Flux.Adam(0.02), model)

for epoch in 1:5
    Flux.train!(model, Flux.DataLoader(train; batchsize=32, shuffle=true), state) do m, x, labels
        Flux.logitcrossentropy(m(x), Flux.onehotbatch(labels.values, 1:2))
    end
end
accuracy = sum(Flux.onecold(model(test_x)) .== test_labels.values) / length(test_labels.values)
println("the frames of new sequences get the accuracy $accuracy")
