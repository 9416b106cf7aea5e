import Zygote
using Zygote: gradient

a, b, w = rand(4, 3), rand(5, 3), rand(4, 5)
expected = gradient((a, b) -> sum(w .* sqrt.(sum(abs2, reshape(a, 4, 1, 3) .- reshape(b, 1, 5, 3); dims=3))), a, b)

@testset "each way to pass an input" begin
    for call in (DISTANCES, (a, b) -> DISTANCES(; b, a), (a, b) -> DISTANCES(a; b), cdist,
        (a, b) -> cdist(a, b; metric=:minkowski, p=2), (a, b) -> Formula("use euclidean; d = euclidean(a, b)")(a, b))
        @test all(gradient((a, b) -> sum(w .* call(a, b)), a, b) .≈ expected)
    end
    @test gradient(x -> sum(w .* DISTANCES(x', b)), Matrix(a'))[1] ≈ expected[1]'
    @test gradient(x -> sum(DISTANCES(x, x)), a)[1] ≈ numeric_gradient(x -> sum(euclidean(x, x)), a) rtol = 1e-6
    @test gradient(x -> sum(knn(x, b, 1).distance), a)[1] ≈
        numeric_gradient(x -> sum(minimum(euclidean(x, b); dims=2)), a) rtol = 1e-6
    @test gradient(x -> 2sum(pdist(x)), a)[1] ≈ gradient(x -> sum(DISTANCES(x, x)), a)[1]
    @test gradient(x -> sum(w .* einsum("ik,jk", x, b)), a)[1] ≈ w * b
    @test gradient(k -> ricci"y = k^3"(; k), 2.0) == (12,)
    @test refuses(() -> gradient(a -> sum(DISTANCES(a, b; out=similar(w))), a), "out=")
end

@testset "parameters" begin
    p = Params(; a, k=3)
    loss(p, b) = sum(w .* DISTANCES(p; b)) + p.k^2 + sum(p[:a]) + sum(p.flat)
    flat = [vec(expected[1]) .+ 1; 6] .+ 1
    found, found_b = gradient(loss, p, b)
    @test found.flat ≈ flat && found_b ≈ expected[2]
    @test gradient(v -> loss(like(p, v), b), copy(p.flat))[1] ≈ flat
    @test (p .- 0.1 .* found).a ≈ a - 0.1 * (expected[1] .+ 2)
    @test gradient(ps -> ps[1].k^2 + sum(q -> q.k, ps), [p])[1][1].flat == [zeros(12); 7]
    @test gradient(p -> sum(abs2, (2 .* p).flat) / length(p), p)[1].flat ≈ 8p.flat / 13
    @test step!(SGD(p, 0.5), found).flat ≈ [vec(a); 3] - flat / 2
end

@testset "ragged tensors" begin
    f, list = ricci"y[s,t,f] = k * x[s,t,f]^2", [[[1.0, 2], [3.0, 4]], [[5.0, 6]]]
    @test gradient((k, x) -> sum(f(k, x).values), 2.0, list) == (91, 4list)
    @test gradient(x -> sum(f(2.0, ragged(x))[2]), list)[1] == [0list[1], 4list[2]]
    @test gradient(x -> sum(sum, collect(f(2.0, x))), ragged(list))[1].values == 4ragged(list).values
    @test gradient(x -> sum(f(2.0, x[[2, 2]]).values), ragged(list))[1].values == [0 0 40; 0 0 48]
    @test gradient(x -> sum(f(2.0, to_device((; x), :cpu; dtype=Float32).x).values), list)[1] == 4list
    @test gradient(x -> sum(abs2, to_device(Dict(:x => x), :cpu; dtype=Float32)[:x]), [1.0, 2]) == ([2, 4],)
end

if Base.find_package("Optimisers") === nothing
    @info "Skipped: the training of a model as Flux does it, which needs Optimisers."
else
    @eval import Optimisers
    @testset "a layer that holds a formula" begin
        model = (layer=ricci"y[u,s] = sum[f](W[u,f] * x[f,s])", W=zeros(2, 3))
        x, truth = randn(3, 50), rand(2, 3)
        state = Optimisers.setup(Optimisers.Descent(0.005), model)
        for _ in 1:200
            found = gradient(m -> sum(abs2, m.layer(; m.W, x) - truth * x), model)[1]
            state, model = Optimisers.update(state, deepcopy(model), found)
        end
        @test model.W ≈ truth
    end
end
