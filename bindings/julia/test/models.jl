using Ricci: band, derived, predict, report

# A weighted line has a closed form. Student's t for 2 degrees of freedom has one too.
t, y, sigma = [0.0, 1, 2, 4], [1.1, 2.9, 5.2, 8.7], [0.1, 0.2, 0.1, 0.4]
interpreted(text) = options(Formula(text); backend=:reference)
line, start, design, grid = interpreted("y[i] ~ a + b * t[i]"), (a=0, b=0), [one.(t) t] ./ sigma, [-1.0, 7]
best = design \ (y ./ sigma)
scale, reach = sum(abs2, design * best - y ./ sigma) / 2, 0.95 * sqrt(2 / (1 - 0.95^2))
expected = inv(design'design) * scale
errors_at(t) = [sqrt(dot([1, at], expected, [1, at])) for at in t]

struct Frame
    columns::NamedTuple
end
Base.propertynames(frame::Frame) = keys(getfield(frame, :columns))
Base.getproperty(frame::Frame, name::Symbol) = getfield(frame, :columns)[name]

gaps = (t=[t; 5; missing], y=[y; missing; 3], dy=[sigma; 1; 1], a=fill("a note", 6))
@testset "missing data in a $(nameof(typeof(table)))" for table in (Frame(gaps), [map(c -> c[i], gaps) for i in 1:6])
    r = fit(line, start; data=table, sigma=:dy, missing=:omit)
    @test r.params.flat ≈ best && r.dof == 2 && r.residuals[5:6] == [0, 0]
    @test covariance(round_trip(r)) ≈ expected
    @test refuses(() -> fit(line, start; data=table), "t[6] is NaN")
end

r = fit(line, start; data=(; t, y), sigma)
@testset "the report" begin
    @test predict(r; t=grid) ≈ best[1] .+ best[2] * grid
    @test predict(r; t=2, a=0) ≈ 2best[2]
    @test band(r; t=grid)[2] ≈ predict(r, (; t=grid)) + reach * errors_at(grid)
    @test band(r; t=grid, sigma=2)[1] ≈ predict(r; t=grid) - reach * sqrt.(errors_at(grid) .^ 2 .+ 4scale)
    @test band(r; prediction=true)[1] ≈ predict(r) - reach * sqrt.(errors_at(t) .^ 2 + scale * sigma .^ 2)
    @test collect(derived(r, "a + 3 * b")) ≈ [best[1] + 3best[2], errors_at(3)[]]
    @test r.reduced_chi_square ≈ scale && r.aic ≈ 4log(scale / 2) + 4
    @test occursin("degrees of freedom 2", report(round_trip(r); level=0.9))
    @test refuses(() -> band(r; t=grid, prediction=true), "with sigma=")
    @test refuses(() -> band(r; t=grid, sigma=[1, 2, 3]), "sigma has the size (3,)")
    @test refuses(() -> derived(r, "1 / c"), "no parameter 'c'")
    @test refuses(() -> fit(line, start; data=(; t, y), sigma=-sigma), "sigma[1] is -0.1")
end

@testset "counts in a matrix, beside a prior" begin
    counts = [3 0 4; 10 12 8]
    model = interpreted("n[s,i] ~ rate[s] + 0 * t[i]; prior = c - 1")
    found = fit(model, (rate=[1, 1], c=0); data=(n=counts, t=1:3), loss=:poisson)
    @test found.params.rate ≈ [7 / 3, 10] && keys(found.residuals) == (:n, :prior)
    @test found.stderr.rate ≈ sqrt.([7, 30]) / 3
    @test derived(found, "twice[s] = 2 * rate[s]")[2] ≈ 2found.stderr.rate
    @test band(found; t=1:5)[2] ≈ repeat([7 / 3, 10] + 1.959963984540054 * sqrt.([7, 30]) / 3, 1, 5)
    @test occursin("rate[2]", report(found))
    @test Ricci.picture(found).x == [1, 1, 2, 2, 3, 3]
end

@testset "ragged observations" begin
    data = (t=[t[1:1], t[2:4]], y=[y[1:1], y[2:4]])
    found = fit(interpreted("y[s,i] ~ a + b * t[s,i]"), start; data, sigma=[sigma[1:1], sigma[2:4]])
    @test band(found; prediction=true)[2].values ≈ band(r; prediction=true)[2]
end

@testset "a plain function" begin
    seen = copy(y)
    found = fit(p -> (p.a .+ p.b * t - seen) ./ sigma, Params(start))
    seen .= 0
    @test found.converged && found.params.flat ≈ best
    @test covariance(found) ≈ expected rtol = 1e-6
    @test derived(found, "2 * b")[2] ≈ 2sqrt(expected[2, 2]) rtol = 1e-6
    @test occursin("observations 4, unknowns 2", report(found))
    @test fit(p -> [sqrt(p.x - 1)^2 + 1, p.x - p.z], (x=3, z=0); bounds=(; x=(1, 3))).params.flat ≈ [1, 1]
    @test refuses(() -> predict(found), "only a model predicts")
end

@testset "the picture" begin
    picture = Ricci.picture(r)
    @test (picture.x_name, picture.y, picture.bars) == ("t", y, sigma) && length(picture.curve.x) >= 500
    @test picture.residuals ≈ y ./ sigma - design * best
    @test picture.curve.band[2] - picture.curve.y ≈ reach * errors_at(picture.curve.x)
    groups = fit(interpreted("y[i] ~ m[g[i]]"), (; m=[0, 0]); data=(; g=[1, 2, 1, 2], y))
    @test Ricci.picture(groups).curve.y ≈ [3.15, 5.8, 3.15, 5.8]
end
