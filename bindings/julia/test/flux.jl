import Adapt
import Flux
using Flux: Optimisers

struct Layer{P}
    formula::Formula
    p::P
end
Flux.@layer Layer
(layer::Layer)(x) = layer.formula(layer.p; x)

affine() = Layer(ricci"y[u,s] = sum[f](W[u,f] * x[f,s]) + b[u]", Params(W=randn(2, 3), b=randn(2)))
x, y = randn(3, 20), randn(2, 20)
loss(model) = Flux.mse(model(x), y)

@testset "a Params trains as the arrays of a Dense do" begin
    model = affine()
    dense, W = Flux.Dense(copy(model.p.W), copy(model.p.b)), model.p.W
    for m in (model, dense)
        state = Flux.setup(Flux.Adam(0.1), m)
        foreach(_ -> Flux.update!(state, m, Flux.gradient(loss, m)[1]), 1:5)
    end
    @test W ≈ dense.weight && model.p.b ≈ dense.bias
    flat, rebuild = Flux.destructure(model)
    @test flat == model.p.flat && rebuild(2flat).p.W == 2W
    @test Flux.gradient(v -> loss(rebuild(v)), flat)[1] ≈ Flux.destructure(Flux.gradient(loss, dense)[1])[1]
end

@testset "weight decay leaves frozen blocks alone" begin
    model = affine()
    before = copy(freeze!(model.p, :b))
    state, gradient = Flux.setup(Flux.AdamW(; lambda=0.5), model), Flux.gradient(loss, model)[1]
    _, other = Optimisers.update(state, model, gradient)
    @test model.p.flat == before.flat
    Flux.update!(state, model, gradient)
    @test model.p.b == before.b && model.p.W != before.W && other.p.flat == model.p.flat
    @test Ricci.frozen(other.p) == [:b]
end

@testset "saving and moving" begin
    model, xs = affine(), ragged([rand(3, n) for n in (2, 0, 5)])
    @test Flux.loadmodel!(affine(), round_trip(Flux.state(model))).p.W == model.p.W
    @test Flux.state((; xs)).xs.values == xs.values
    single = Flux.f32((; model, xs, labels=ragged([[1], [2, 3]])))
    @test single.model.p.W::Matrix{Float32} == Float32.(model.p.W) && single.xs[3] == Float32.(xs[3])
    @test single.labels[2]::Vector{Int} == [2, 3]
    @test refuses(() -> Flux.f16(model), "Float32 or Float64")
    @test Flux.cpu(model).p === model.p && Flux.get_device(model.p) == Flux.cpu_device()
    @test Flux.gradient(m -> loss(Flux.f64(m)), single.model)[1].p.flat ≈ Flux.gradient(loss, model)[1].p.flat rtol = 1e-5

    # What `gpu` does, with memory that is there.
    struct ToDevice end
    Adapt.adapt_storage(::ToDevice, array::Array) = DeviceArray(array, last(Ricci.devices()))
    for moved in (Flux.fmap(Adapt.adapt(ToDevice()), (; model.p, xs)), Adapt.adapt(ToDevice(), (; model.p, xs)))
        sums = ricci"m[s,u] = sum[t,f](W[u,f] * x[s,t,f]) + b[u]"(moved.p; x=moved.xs)
        @test Array(sums::DeviceArray) ≈ stack(model.p.W * vec(sum(row; dims=2)) + model.p.b for row in xs; dims=1)
    end
end

@testset "the BLSTM of the example learns" begin
    example = Module()
    redirect_stdout(() -> Base.include(example, joinpath(@__DIR__, "..", "examples", "blstm_flux.jl")), devnull)
    @test (@invokelatest getglobal(example, :accuracy)) > 0.9
end
