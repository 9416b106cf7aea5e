A, B, x = rand(4, 4), rand(4, 4), rand(4, 4)
loss = ricci"loss = sum[i,j](abs((A[i,j] - A[i,j]*B[i,j] - B[i,i]) / (x[i,j] + 1)))"
plain_loss(A, B) = sum(abs, (A - A .* B .- diag(B)) ./ (x .+ 1))
expected = numeric_gradient(v -> plain_loss(reshape(v[1:16], 4, 4), reshape(v[17:32], 4, 4)), [vec(A); vec(B)])

@testset "blocks are matrices over the vector" begin
    p = Params(; A, B, k=2)
    @test p.A isa Matrix{Float64} && p.flat isa Vector{Float64} && p.k === 2.0
    @test p.flat == [vec(A); vec(B); 2]
    @test @inferred((p -> p.A)(p)) === p[:A] === p["A"]
    p.A[2, 1], p.flat[17], p.k = -1, -2, -3
    @test (p.flat[2], p.B[1, 1], p.flat[33]) == (-1, -2, -3) && A[2, 1] != -1
    p.B = A'
    @test p.flat[Ricci.slice(p, :B)] == vec(A')
    @test repr(freeze!(p, :B)) == "Params(A=<4 x 4>, B=<4 x 4> (frozen), k=-3.0; Float64, cpu)"
    vector = zeros(Float32, 33)
    like(p, vector).B[1] = 5
    @test vector[17] == 5
    @test eltype(Params(A=Float32.(A), k=1.0, n=[1, 2]).flat) == eltype(Params(; A, dtype=Float32).flat) == Float32
    @test Params(["device" => A', "flat" => 1:2])[:device] == A'
    for other in (copy(p), deepcopy(p), round_trip(p), Params(p))
        other.A[1] = 9
        @test other.flat == [9; p.flat[2:end]] && p.flat[1] != 9 && Ricci.frozen(other) == [:B]
    end
end

@testset "a block outlives its parameters" begin
    @noinline lone_block(value) = vec(Params(A=zeros(300, 300), B=fill(value, 300, 300)).B)
    blocks = lone_block.(1.0:5.0)
    for _ in 1:4
        GC.gc()
        foreach(_ -> fill(NaN, 180_000), 1:10)
    end
    @test all(all(==(value), block) for (value, block) in enumerate(blocks))
    @noinline forgotten() = WeakRef(Ricci.storage_of(Params(; A).flat))
    watched = forgotten()
    foreach(_ -> GC.gc(), 1:3)
    @test watched.value === nothing
    p = Params(; A, B)
    @test_throws r"shared data|resized" (resize!(p.flat, 10^5); value_and_grad(loss, p; x))
    @test p.B == B
end

@testset "the flat gradient on $name" for (name, place) in PLACES
    p = Params(A=place(A), B=place(B))
    @test typeof(p.A) == typeof(place(A))
    value, gradient = value_and_grad(loss, p; x=place(x))
    @test value ≈ loss(p, place(x)) ≈ plain_loss(A, B)
    @test Array(gradient.flat) ≈ expected rtol = 1e-6
    @test value_and_grad(loss, freeze!(p, :A), place(x); out=gradient)[2] === gradient
    @test Array(gradient.flat) ≈ [zeros(16); expected[17:32]] rtol = 1e-6
    single = value_and_grad(loss, Params(unfreeze!(p); dtype=Float32); x=place(x))[2]
    @test eltype(single.flat) == Float32 && isapprox(Array(single.flat), expected; rtol=1e-5)
    outputs, gradient = value_and_grad(ricci"y[i,j] = k * A[i,j]; s = k^2", Params(A=place(A), k=3, unused=1); of=:s)
    @test Array(outputs.y) == 3A && outputs.s == 9 && Array(gradient.flat) == [zeros(16); 6; 0]
end

@testset "optimisers on $name" for (name, place) in PLACES
    gradients, start = [randn(16) for _ in 1:3], vec(A)
    p, q = Params(A=place(A)), Params(A=place(A))
    descent, adam = SGD(p, 0.1, 0.9; clip_value=0.5), Adam(q; lr=0.01)
    slid, speed, adapted, first, second = start, zeros(16), start, zeros(16), zeros(16)
    for (t, g) in enumerate(gradients)
        step!(descent, place(g))
        step!(adam, like(q, place(g)))
        speed = 0.9speed + clamp.(g, -0.5, 0.5)
        slid -= descent.lr * speed
        descent.lr /= 2
        first, second = 0.9first + 0.1g, 0.999second + 0.001g .^ 2
        adapted -= 0.01 * first / (1 - 0.9^t) ./ (sqrt.(second / (1 - 0.999^t)) .+ 1e-8)
    end
    @test Array(p.flat) ≈ slid
    @test Array(q.flat) ≈ adapted
end

@testset "files" begin
    path = joinpath(mktempdir(), "model.npz")
    p = freeze!(Params(A=rand(2, 3), k=1.5), :k)
    Ricci.save(path, p)
    loaded = Ricci.load(path)
    @test (loaded.A, loaded.k, Ricci.frozen(loaded)) == (p.A, 1.5, [:k])
    @test Ricci.load(path; dtype=Float32).flat == Float32.(p.flat)
    @test refuses(() -> Ricci.load(path * "x"), "model.npzx", :file)
end

@testset "a checkpoint resumes" begin
    path, gradient = joinpath(mktempdir(), "run.npz"), randn(16)
    first, second = Adam(Params(; A), 0.3), Adam(Params(A=B))
    step!(first, randn(16))
    Ricci.save(path, first; epoch=3, losses=[1.5 2 3; 4 5 6]')
    @test Ricci.load!(second, path, :epoch, :losses) == (epoch=3, losses=[1.5 4; 2 5; 3 6])
    @test step!(second, gradient).flat == step!(first, gradient).flat
    @test refuses(() -> Ricci.load!(second, path, :epochs), "epochs", :file) && second.params.flat == first.params.flat
end

@testset "mistakes" begin
    p = Params(; A, B)
    @test refuses(() -> Params(), "at least one")
    @test refuses(() -> Params(A), "name each")
    @test refuses(() -> Params(; A, dtype=Int), "Float32 or Float64")
    @test refuses(() -> p.C, "no block 'C'")
    @test refuses(() -> p.A = zeros(16), "(4, 4)")
    @test refuses(() -> like(p, zeros(31)), "32")
    @test refuses(() -> like(p, view(zeros(64), 1:2:64)), "SubArray")
    @test refuses(() -> loss(p; x, A), "twice")
    @test refuses(() -> value_and_grad(loss, p; x, out=Params(; B, A)), "same layout")
    @test refuses(() -> SGD(p), "lr")
    @test refuses(() -> Adam(p; clip_norm=-1), "clip_norm")
    @test refuses(() -> step!(Adam(p), Params(; A)), "layout")
    @test refuses(() -> deepcopy(Adam(p)), "cannot be copied")
end

@testset "arithmetic" begin
    p, g = Params(A=[1.0 2; 3 4], k=5), Params(A=[10.0 20; 30 40], k=50)
    A = p.A
    p .-= 0.1 .* g .- 1
    @test A == ones(2, 2) && p.k == 1 && length(p) == 5 && collect(p) == ones(5)
    @test (2p + g / 10).A == [3 4; 5 6] && (g .* (1:5)).k == 250 && zero(p).flat == zeros(5)
    @test (g .> 25) == [false, true, false, true, true] && (zeros(5) .= g) == g.flat
    @test (p .= 7) === p && p.k == 7
    @test refuses(() -> p .+= Params(k=1, A=ones(2, 2)), "different layouts")
    @test_throws DimensionMismatch p .+ ones(4)
end
