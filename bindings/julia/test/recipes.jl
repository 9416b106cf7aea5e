import RecipesBase

# Plots.jl defines this.
RecipesBase.is_key_supported(::Symbol) = true

t, y = [1.0, 2, 4, 8], [1.1, 2.9, 5.2, 8.7]
r = fit(options(ricci"y[i] ~ a + b * t[i]"; backend=:reference), (a=0, b=0); data=(; t, y), sigma=0.1)
series(; attributes...) = RecipesBase.apply_recipe(Dict{Symbol,Any}(attributes), r)

data, curve, residuals = series(xscale=:log10)
@test data.args == (t, y) && data.plotattributes[:yerror] == fill(0.1, 4)
@test curve.args[1][2] ≈ 8^(1 / 499)
@test curve.args[2] + curve.plotattributes[:ribbon][2] ≈ Ricci.band(r; t=curve.args[1])[2]
@test residuals.args[2] ≈ (y - Ricci.predict(r)) / 0.1 && residuals.plotattributes[:subplot] == 2
@test length(series(residuals=false)) == 2
