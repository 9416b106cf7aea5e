t = collect(0:0.25:4)
y = 1 .+ 2t .+ 0.1 * randn(length(t))
line, design = ricci"r[i] = c[1] + c[2] * t[i] - y[i]", [one.(t) t]
decay, exact = ricci"r[i] = a * exp(-k * t[i]) - y[i]", 3 * exp.(-1.5t)

@testset "a line on $name" for (name, place) in PLACES
    p = Params(c=place(zeros(2)))
    r = fit(line, p; data=(t=place(t), y=place(y)))
    residuals = design * (design \ y) - y
    expected = inv(design'design) * sum(abs2, residuals) / 15
    @test r.converged && r.dof == 15 && r.solver == :qr && iszero(Array(p.c))
    @test Array(r.params.c) ≈ design \ y
    @test r.residuals ≈ residuals rtol = 1e-6
    @test r.cost ≈ sum(abs2, residuals) / 2
    r.params.c = 0
    @test r.stderr.c ≈ sqrt.(diag(expected))
    @test covariance(r) ≈ covariance(r, :c) ≈ expected
    @test covariance(r; absolute_sigma=true) ≈ inv(design'design)
end

@testset "options" begin
    data = (; t, y=exact)
    @test fit(string(decay), (a=1, k=1); data=Dict("t" => t, "y" => exact)).params.flat ≈ [3, 1.5]
    @test fit(decay, Params(a=1, k=0.5); data, bounds=(; k=(nothing, 1))).params.k == 1
    @test fit(decay, Params(a=1, k=1); data, bounds=([0, 0], [2, 9])).params.a == 2
    @test fit(decay, freeze!(Params(a=1, k=1), :k); data).stderr.k == 0
    @test !fit(decay, Params(a=1, k=1); data, max_iterations=1).converged
    sparse_fit = fit(decay, Params(a=1, k=1); data, solver=:sparse_cholesky)
    @test sparse_fit.solver == :sparse_cholesky && sparse_fit.params.flat ≈ [3, 1.5]
    spoiled = (; t, y=[100; exact[2:end]])
    robust = fit(decay, Params(a=2.5, k=1); data=spoiled, loss=:cauchy, loss_scale=0.1, solver="cholesky")
    @test robust.params.k ≈ 1.5 rtol = 0.01
    @test refuses(() -> fit(decay, Params(a=1, k=1); data, loss=:square), "huber")
    @test refuses(() -> fit(decay, Params(a=1, k=1); data, bounds=(; c=(0, 1))), "no block 'c'")
    @test refuses(() -> fit(decay, Params(a=1, k=1); data=(; t)), "'y'")
    @test refuses(() -> fit(decay, Params(a=1, k=1); t, y), "inputs go in data=")
    @test refuses(() -> fit(decay, Params(a=1, k=1); data=(; t, y=[1; NaN; exact[3:end]])), "r[2]")
end

@testset "callbacks and Ctrl-C" begin
    start, data, costs = Params(a=1, k=9), (; t, y=exact), Float64[]
    r = fit(decay, start; data, callback=step -> (GC.gc(false); length(push!(costs, step.cost)) == 2))
    @test !r.converged && r.cost == costs[2] < costs[1]
    @test_throws DomainError fit(decay, start; data, callback=_ -> sqrt(-1))
    Base.exit_on_sigint(false)
    function press(_)
        @ccall kill(getpid()::Cint, 2::Cint)::Cint
        foreach(_ -> (Libc.systemsleep(0.01); GC.safepoint()), 1:3000)
    end
    # The signal goes to the first thread, where the tests run.
    r = fit(decay, start; data, callback=press)
    Base.exit_on_sigint(!isinteractive())
    @test !r.converged && occursin("interrupt", r.reason) && r.cost == costs[1]
    @test fit(decay, start; data).params.flat ≈ [3, 1.5]
end

@testset "residuals and Jacobians are in vec order" begin
    p, x = Params(A=rand(2, 3), k=2), rand(2, 3)
    f = ricci"r[i,j] = k * A[i,j] * x[i,j] - i - 10 * j; s = k - 1"
    expected = [Diagonal(2vec(x)) vec(p.A .* x); zeros(1, 6) 1]
    @test jacobian(f, p; x) ≈ expected
    @test jacobian(f, p, x; sparse=true)::SparseMatrixCSC ≈ expected
    r = fit(f, p; data=(; x), max_iterations=1)
    @test r.residuals.r ≈ r.params.k * r.params.A .* x .- (1:2) .- 10 * (1:3)' atol = 1e-10
    @test r.residuals.s ≈ r.params.k - 1
end

@testset "ragged residuals" begin
    x, slopes = [rand(2, n) for n in (3, 1, 4)], [1.0, 2, 3]
    f = ricci"r[s,t,f] = k[s] * x[s,t,f] - y[s,t,f]"
    data = (; x, y=[k * part .+ [0.1, 0] for (k, part) in zip(slopes, x)])
    r = fit(f, Params(k=zeros(3)); data)
    @test r.params.k ≈ vec.(x) .\ vec.(data.y)
    @test collect(r.residuals) ≈ r.params.k .* x - data.y
    @test jacobian(f, r.params; data...) ≈ cat(vec.(x)...; dims=(1, 2))
    swapped = map(reverse, data)
    @test fit(f, Params(k=zeros(3)); data=swapped).params.k ≈ reverse(r.params.k)
end

@testset "functions on $name" for (name, place) in PLACES
    target, w = rand(2, 3) / 2, p -> Array(p.w)
    functions = (value=p -> sin.(w(p)) - target, jvp=(p, v) -> cos.(w(p)) .* w(v),
        vjp=(p, u) -> (; w=cos.(w(p)) .* Array(u)))
    start = Params(w=place(zeros(2, 3)))
    for solver in (:auto, :matrix_free)
        @test w(fit(Residuals(; functions...), start; solver).params) ≈ asin.(target)
    end
    @test refuses(() -> fit(Residuals(; functions..., jvp=(p, v) -> [1]), start; solver=:matrix_free), "6 elements")
end

@testset "a result owns what its errors need" begin
    buffer = [t t]
    expected = sqrt.(diag(inv(design'design)) * sum(abs2, design * (design \ y) - y) / 15)
    functions = Residuals(value=p -> p.c[1] .+ p.c[2] * buffer[:, 1] - y, jvp=(p, v) -> v.c[1] .+ v.c[2] * buffer[:, 1],
        vjp=(p, u) -> [sum(u), dot(u, buffer[:, 1])])
    r = fit(line, Params(c=zeros(2)); data=(t=view(buffer, :, 1), y))
    small, lazy = (fit(functions, Params(c=zeros(2)); solver) for solver in (:auto, :cholesky))
    buffer .*= 10
    @test round_trip(r).stderr.c ≈ expected
    @test r.stderr.c ≈ expected
    @test small.stderr.c ≈ expected
    @test refuses(() -> lazy.stderr, "changed since the fit")
end

@testset "what is no residual" begin
    states = ricci"scan i { level[i] = level[i-1] + a * t[i]; seen[i] = level[i-1] }; r[i] = seen[i] - y[i]"
    @test refuses(() -> fit(states, Params(a=1); data=(; t, y)), "'level' is a state")
    @test_logs (:warn, r"squares its outputs") fit(ricci"f = a + b", Params(a=1, b=2))
end
