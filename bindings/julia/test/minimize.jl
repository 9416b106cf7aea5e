# `minimize`, `einsum`, `pdist` and `neighbors`, against closed forms. The interpreter spares the compiler.

nll = options(ricci"nll = sum[i](log(s) + ((y[i] - m) / s)^2 / 2)"; backend=:reference)
y = 3 .+ randn(50) / 2
centre = sum(y) / 50
spread = norm(y .- centre) / sqrt(50)

@testset "a likelihood by $method" for method in (:newton, :lbfgs)
    data = (; y=copy(y))
    result = minimize(nll, (m=0, s=1); data, method)
    data.y .= 0
    @test result.converged && result.method == method && result.value ≈ 50 * log(spread) + 25
    @test result.params.flat ≈ [centre, spread]
    @test round_trip(result).stderr.flat ≈ spread ./ sqrt.([50, 100])
    @test covariance(result, :m) ≈ fill(spread^2 / 50, 1, 1)
end

@testset "bounds, stops and bad input" begin
    held = minimize(nll, (m=0, s=1); data=(; y), bounds=(; m=(nothing, 2)))
    @test held.params.m == 2 && held.stderr.m == 0
    stopped = minimize(nll, (m=0, s=1); data=(; y), errors=false, callback=at -> at.iteration == 2)
    @test !stopped.converged && stopped.iterations == 2
    @test refuses(() -> stopped.stderr, "errors=false")
    @test minimize(nll, (m=0, s=1); data=(; y), callback=_ -> throw(InterruptException())).reason == "interrupted"
    @test refuses(() -> minimize(nll, (m=0, s=1); data=(; y), method=:bfgs), "auto, newton, lbfgs")
    @test refuses(() -> minimize(nll, (m=0, s=1); y), "inputs go in data=")
end

@testset "a function as the loss" begin
    loss = Residuals(; value=p -> sum(cosh, p.x .- 2), vjp=(p, seed) -> seed .* sinh.(p.x .- 2))
    result = minimize(loss, (; x=zeros(3)))
    @test result.params.x ≈ fill(2, 3) && isapprox(result.stderr.x, ones(3); rtol=1e-6)
end

@testset "einsum" begin
    a, b = rand(3, 4), rand(1, 4)
    @test einsum("ik,jk->ij", a, a) ≈ a * a'
    @test einsum("...k,...k", a, b) ≈ vec(a * b')
    @test refuses(() -> einsum("ab,bc", a, a), "4 in operand 1, but 3 in operand 2")
    @test refuses(() -> einsum("st", [[1.0], [2.0, 3.0]]), "ragged")
end

@testset "pdist" begin
    x = rand(6, 3)
    condensed(x) = [norm(x[i, :] - x[j, :]) for i in 1:6 for j in i+1:6]
    @test pdist(x) ≈ condensed(x)
    deviations = sqrt.(sum(abs2, x .- sum(x; dims=1) / 6; dims=1) / 5)
    @test pdist(x, :seuclidean) ≈ condensed(x ./ deviations)
end

@testset "neighbors" begin
    x, y = rand(20, 2), rand(30, 2)
    @test collect(neighbors(x, y, 0.3)) == [findall(<=(0.3), row) for row in eachrow(euclidean(x, y))]
    @test collect(neighbors([0.05;;], [0.5; 0.95;;], 0.2; box=1)) == [[2]]
end
