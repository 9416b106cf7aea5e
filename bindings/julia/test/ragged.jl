vectors = [rand(n) for n in (3, 0, 5, 1)]
matrices = [rand(2, n) for n in (3, 0, 5, 1)]
frames = [collect.(eachcol(matrix)) for matrix in matrices]
documents = [[[1, 2], [3]], Vector{Int}[], [Int[], [4, 5, 6], [7]]]
on(place, xs::Ragged) = Ragged(place(xs.values), xs.offsets; xs.nesting)

@testset "packing" begin
    xs = ragged(vectors)
    @test (length(xs), xs.offsets, xs.values) == (4, [0, 3, 3, 8, 9], reduce(vcat, vectors))
    @test xs[3]::Vector{Float64} == vectors[3] && xs[end] == vectors[4] && [x for x in xs] == vectors
    xs[3][1] = -1
    @test xs.values[4] == -1 && vectors[3][1] != -1
    @test_throws BoundsError xs[5]
    @test ragged(matrices)[3]::Matrix{Float64} == matrices[3]
    @test ragged(frames) == ragged(matrices) == ragged(adjoint.(matrices); axis=1)
    @test ragged(frames; levels=2)[3][2] == frames[3][2]
    @test ragged(documents)[3][2] == [4, 5, 6]
    @test ragged(frames; dtype=Float32).values == Float32.(reduce(hcat, matrices))
    @test ragged(Any[[1, 2], [], 1:3, [0.5]]).values == [1, 2, 1, 2, 3, 0.5]
    @test ragged(Vector{Float32}[]).values::Vector{Float32} == []
    @test repr(ragged(documents)) == "Ragged(3 rows of 5 rows, values 7 Int64, cpu)"
    for list in (vectors, matrices, frames, documents, [rand(2, 3, n) for n in 1:2], [matrices[1:1], matrices])
        @test collect(ragged(list)) == collect(round_trip(ragged(list))) == collect(deepcopy(ragged(list))) == list
    end
end

@testset "batches on $name" for (name, place) in PLACES
    for list in (vectors, frames, documents)
        xs = on(place, ragged(list))
        @test collect(take(xs, [3, 1, 3])) == list[[3, 1, 3]]
        @test collect(xs[2:2]) == list[2:2]
        @test typeof(xs[1:2].values) == typeof(xs.values)
    end
    @test Array(on(place, ragged(matrices))[3]) == matrices[3]
end

@testset "a whole structure to $device" for device in Ricci.devices()
    given = (; xs=frames, ys=documents, more=(rand(2, 3)', Dict(:p => Params(w=[1.5]))), name="a", rate=0.1)
    moved = to_device(given, device; dtype=Float32)
    @test collect(moved.xs) == [[Float32.(frame) for frame in row] for row in frames]
    @test collect(moved.ys) == documents && eltype(moved.ys.values) == Int
    @test Array(moved.more[1]) == Float32.(given.more[1])
    @test Array(moved.more[2][:p].w)::Vector{Float32} == [1.5]
    @test (moved.name, moved.rate) === ("a", 0.1)
    @test to_device(moved, device).xs.values === moved.xs.values
    @test to_device(moved.xs, :cpu; dtype=Float64).values::Matrix{Float64} == Array(moved.xs.values)
end

@testset "other types and strides from $name" for (name, place) in PLACES
    matrices = [rand(3, columns) for columns in (4, 1, 6)]
    placed = map(place, matrices)
    @test collect(to_device(placed, :cpu; dtype=Float32)) == [Float32.(matrix) for matrix in matrices]
    for (device, pick) in Iterators.product(Ricci.devices(), (transpose, matrix -> view(matrix, 3:-2:1, 2:5)))
        @test Array(to_device(pick(placed[3]), device; dtype=Float32)) == Float32.(pick(matrices[3]))
    end
end

@testset "offsets that start past 0 on $name" for (name, place) in PLACES
    values = reshape(collect(1.0:14), 2, 7)
    xs = Ragged(place(values), [1, 2, 2, 5])
    @test collect(xs) == [values[:, 2:2], values[:, 3:2], values[:, 3:5]] && xs.offsets == [0, 1, 1, 4]
    @test Array(ricci"y[s] = sum[t,f](x[s,t,f])"(xs)) == [7, 0, 45]
    @test collect(Ragged(place(values[1, :]), ([1, 3], [1, 2, 4, 6, 7]))) == [[[5, 7], [9, 11]]]
    @test refuses(() -> Ragged(place(values), [1, 4, 8]), "past the 7")
end

@testset "mistakes" begin
    @test refuses(() -> ragged([rand(2, 3), rand(3, 3)]), "row 2")
    @test refuses(() -> ragged([1.0, 2.0]), "row 1")
    @test refuses(() -> ragged([[1.0], [[1.0]]]), "row 1")
    @test refuses(() -> ragged([["a"]]), "String")
    @test refuses(() -> ragged(vectors; axis=2), "no axis 2")
    @test refuses(() -> Ragged(rand(4), [0, 3, 2, 4]), "")
    @test refuses(() -> Ragged(rand(4), [0, 5]), "5")
    @test refuses(() -> take(ragged(vectors), [0]), "0", :bounds)
    @test refuses(() -> Params(A=vectors), "ragged")
end

@testset "formulas on $name" for (name, place) in PLACES
    xs, w = on(place, ragged(matrices)), rand(3, 2)
    pool, layer = ricci"m[s,f] = sum[t](t * x[s,t,f])", ricci"y[s,t,u] = sum[f](w[u,f] * x[s,t,f])"
    @test Array(pool(xs)) ≈ stack([x * (1:size(x, 2)) for x in matrices]; dims=1)
    ys = layer(place(w), xs)
    @test ys.offsets == xs.offsets && collect(ys) ≈ [w * x for x in matrices]
    @test layer(place(2w), xs; out=ys) === ys && collect(ys) ≈ [2w * x for x in matrices]
    # The same values under other rows.
    others = Ragged(xs.values, [0, 1, 2, 3, 9])
    @test Array(pool(others))[1, :] == matrices[1][:, 1]
    @test refuses(() -> layer(place(w), others; out=ys), "rows")
    cut = ricci"y[s,t] = t where t <= len[s]"
    @test collect(cut(place([2, 0, 1]))) == [[1, 2], [], [1]] && collect(cut(place([1, 1, 1]))) == [[1], [1], [1]]
    _, gradient = value_and_grad(ricci"loss = sum[s,t,u](sum[f](w[u,f] * x[s,t,f])^2)", Params(w=place(w)); x=xs)
    @test Array(gradient.w) ≈ sum(2w * x * x' for x in matrices)
end

@testset "plain vectors of vectors" begin
    @test ricci"n[s] = sum[t](x[s,t])"(vectors) ≈ sum.(vectors)
    @test ricci"n[d] = sum[s,t](x[d,s,t])"(documents) == [6, 0, 22]
end

function plain_lstm(x, W, R, b)
    h, c = zeros(size(b, 2)), zeros(size(b, 2))
    states = map(eachcol(x)) do frame
        i, f, g, o = (W[gate, :, :] * frame + R[gate, :, :] * h + b[gate, :] for gate in 1:4)
        c = @. c / (1 + exp(-f)) + tanh(g) / (1 + exp(-i))
        h = @. tanh(c) / (1 + exp(-o))
    end
    return reduce(hcat, states; init=zeros(length(h), 0))
end

function plain_blstm(x, p)
    pass(x, d) = plain_lstm(x, p.W[d, :, :, :], p.R[d, :, :, :], p.b[d, :, :])
    return [pass(x, 1); reverse(pass(reverse(x; dims=2), 2); dims=2)]
end

@testset "a BLSTM on $name" for (name, place) in PLACES
    weights = (W=randn(2, 4, 3, 2), R=randn(2, 4, 3, 3), b=randn(2, 4, 3))
    f = Formula("use lstm; h = blstm(x, W, R, b); loss = sum[s,t,u](u * h[s,t,u]^2)"; outputs=(:h, :loss))
    outputs, gradient = value_and_grad(f, Params(map(place, weights)); x=on(place, ragged(matrices)), of=:loss)
    p = Params(weights)
    @test collect(outputs.h) ≈ [plain_blstm(x, p) for x in matrices]
    plain_loss(flat) = sum(sum((1:6) .* plain_blstm(x, like(p, flat)) .^ 2) for x in matrices)
    @test Array(gradient.flat) ≈ numeric_gradient(plain_loss, p.flat) rtol = 1e-6
end
