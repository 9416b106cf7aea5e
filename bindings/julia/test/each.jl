using Ricci: band, derived, predict, report

# Straight lines have a closed form.
t, y = [0.0, 1, 2, 4], randn(2, 3, 4)
y[2, 1, 3] = NaN
design = [one.(t) t]
lines = options(Formula("y[u,v,i] ~ p[1,u,v] + p[2,u,v] * t[i]"); backend=:reference)
r = fit(lines, (; p=zeros(2, 2, 3)); data=(; t, y), each=(:u, :v))

@testset "each line" begin
    best = design \ y[1, 3, :]
    misfit = design * best - y[1, 3, :]
    expected = inv(design'design) * sum(abs2, misfit) / 2
    @test r.params.p[:, 1, 3] ≈ best && r.cost[1, 3] ≈ sum(abs2, misfit) / 2 && r.residuals[1, 3, :] ≈ misfit
    @test r.stderr.p[:, 1, 3] ≈ sqrt.(diag(expected)) && covariance(round_trip(r), :p)[:, :, 1, 3] ≈ expected
    @test predict(r; t=[7.0])[1, 3, 1] ≈ dot([1, 7], best)
    reach = 0.95 * sqrt(2 / (1 - 0.95^2)) * sqrt(dot([1, 7], expected, [1, 7]))
    @test band(r; t=[7.0])[2][1, 3, 1] ≈ dot([1, 7], best) + reach
    value, error = derived(r, "p[1] + p[2]")
    @test value[1, 3] ≈ sum(best) && error[1, 3] ≈ sqrt(sum(expected))
end

@testset "a bad curve" begin
    @test findall(.!r.converged) == [CartesianIndex(2, 1)] && occursin("not finite", r.reason[2, 1])
    @test startswith(report(r), "5 of 6 fits converged") && occursin("5 of 6", repr(r))
    @test fit(lines, r.params; data=(; t, y), each="u,v", missing=:omit).dof == [2 2 2; 1 2 2]
end

@testset "ragged curves, compiled" begin
    times = [collect(range(0, 3, n)) for n in (5, 40, 11)]
    curves = [2 * exp.(-s / 2 * times[s]) for s in 1:3]
    found = fit("y[s,i] ~ a[s] * exp(-k[s] * t[s,i])", (a=ones(3), k=ones(3)); data=(t=times, y=curves), each=:s)
    @test all(found.converged) && found.params.k ≈ [0.5, 1, 1.5] && found.dof == [3, 38, 9]
end

@testset "mistakes" begin
    @test refuses(() -> fit(lines, r.params; data=(; t, y), each=:i), "not independent")
    @test refuses(() -> fit(lines, r.params; data=(; t, y), each=1), "names an index")
    @test refuses(() -> fit(p -> p.a .- 1, (; a=ones(2)); each=:s), "needs a formula")
    @test refuses(() -> fit(lines, r.params; data=(; t, y), each=(:u, :v), callback=print), "no callback")
end
