using ChainRulesCore

a, b, w, v = rand(4, 3), rand(5, 3), rand(4, 5), rand(4, 3)
grad_a = numeric_gradient(a -> dot(w, euclidean(a, b)), a)

@testset "rrule and frule on $name" for (name, place) in PLACES
    d, pull_back = rrule(DISTANCES, place(a), place(b))
    self, found_a, found_b = pull_back(@thunk place(w))
    @test Array(d) ≈ euclidean(a, b) && self == NoTangent()
    @test Array(found_a) ≈ grad_a rtol = 1e-6
    @test Array(found_b) ≈ numeric_gradient(b -> dot(w, euclidean(a, b)), b) rtol = 1e-6
    @test all(iszero, pull_back(ZeroTangent()))
    _, dot_d = frule((NoTangent(), place(v), ZeroTangent()), DISTANCES, place(a), place(b))
    @test dot(w, Array(dot_d)) ≈ dot(grad_a, v) rtol = 1e-6
end

@testset "integers, numbers and several outputs" begin
    f, x = ricci"y[i] = k * x[at[i]]; best = argmax[j](x[j]); s = sum[j](x[j])", Float32[1, 5, 2]
    outputs, pull_back = rrule(f, 2.0, x, [3, 3])
    @test pull_back(Tangent{typeof(outputs)}(y=[1, 10])) == (NoTangent(), 22, [0, 0, 22], NoTangent())
    @test pull_back(Tangent{typeof(outputs)}(s=1.0))[3]::Vector{Float32} == [1, 1, 1]
    _, dots = frule((NoTangent(), 1.0, [0, 1, 1], NoTangent()), f, 2.0, x, [3, 3])
    @test (dots.y, dots.best, dots.s) == ([4, 4], NoTangent(), 2)
    @test frule((NoTangent(), ZeroTangent(), ZeroTangent()), DISTANCES, a, b)[2] == ZeroTangent()
end

@testset "the backward pass reads what the forward pass saved" begin
    f = options(ricci"y = sum[i](logsumexp[k](a[i,k])^2)"; backend=:reference)
    want = numeric_gradient(a -> sum(abs2, log.(sum(exp, a; dims=2))), a)
    @test rrule(f, a)[2](1.0)[2] ≈ want rtol = 1e-6
    @test Ricci.passes_for(f, Any[a], :a) == Ricci.passes(f, :a)
    limited = options(f; workspace_limit=8)
    @test Ricci.passes_for(limited, Any[a], :a)[1] === limited
    @test rrule(limited, a)[2](1.0)[2] ≈ want rtol = 1e-6
end

@testset "parameters" begin
    p = freeze!(Params(; a, b), :b)
    @test rrule(DISTANCES, p)[2](w)[2].flat ≈ [vec(grad_a); zeros(15)] rtol = 1e-6
    _, dot_d = frule((NoTangent(), Tangent{typeof(p)}(flat=[vec(v); ones(15)])), DISTANCES, p)
    @test dot(w, dot_d) ≈ dot(grad_a, v) rtol = 1e-6
end

@testset "values outside the offsets get no gradient" begin
    xs, pull_back = rrule(Ragged, rand(2, 5), [1, 2, 4])
    @test pull_back(Tangent{typeof(xs)}(values=[1.0 2 3; 4 5 6]))[2] == [0 1 2 3 0; 0 4 5 6 0]
end

@testset "ragged inputs and outputs" begin
    f, list = ricci"y[s,t] = x[s,t]^2", [[1.0, 2], Float64[], [3.0]]
    ys, pull_back = rrule(f, ragged(list))
    @test pull_back(Tangent{typeof(ys)}(values=[1, 1, 2]))[2].values == [2, 4, 12]
    @test rrule(f, list)[2]([[1, 1], ZeroTangent(), [2]])[2] == [[2, 4], [], [12]]
    @test frule((NoTangent(), list), f, list)[2].values == [2, 8, 18]
end

@testset "a strided cotangent on $name is read in place" for (name, place) in PLACES
    @test Array(rrule(DISTANCES, place(a), place(b))[2](place(Matrix(w'))')[2]) ≈ grad_a rtol = 1e-6
end

@testset "take on $name" for (name, place) in PLACES
    xs = Ragged(place(rand(2, 6)), ([0, 2, 2, 3], [0, 1, 4, 6]))
    taken, pull_back = rrule(take, xs, [3, 2, 1, 3])
    seed = rand(2, 8)
    found = unthunk(pull_back(Tangent{typeof(taken)}(values=place(seed)))[2]).values
    @test Array(found) ≈ [seed[:, 3:6] seed[:, 1:2] + seed[:, 7:8]] && typeof(found) == typeof(xs.values)
end

@testset "to_device gives each gradient the place and the type of its value" begin
    given = (; a, list=[[1.0, 2], [3.0]], labels=[1, 2], p=Params(; b), k=2.0)
    moved, pull_back = rrule(to_device, given, last(Ricci.devices()); dtype=Float32)
    found = pull_back(Tangent{typeof(moved)}(; moved.a, list=(; moved.list.values), p=(; moved.p.flat), k=5.0))[2]
    @test found.a::Matrix{Float64} == Float32.(a) && found.p.flat::Vector{Float64} == vec(Float32.(b))
    @test (found.list, found.labels, found.k) == (given.list, ZeroTangent(), 5)
end
