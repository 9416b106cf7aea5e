# `plot(result)`, in Plots.jl or whatever else reads its recipes.
module RicciRecipesBaseExt

import Ricci
using RecipesBase

@recipe function draw(result::Ricci.FitResult; abscissa=nothing, output=nothing, level=0.95, residuals=true)
    is_logarithmic = get(plotattributes, :xscale, :identity) != :identity
    picture = Ricci.picture(result; abscissa, output, level, is_logarithmic)
    has_both = picture.y !== nothing && residuals
    if has_both
        layout --> (2, 1)
        link --> :x
    end
    xguide --> picture.x_name
    if picture.y !== nothing
        curve = picture.curve
        @series begin
            subplot --> 1
            seriestype := :scatter
            yerror := picture.bars
            yguide --> picture.y_name
            label --> "data"
            picture.x, picture.y
        end
        @series begin
            subplot --> 1
            seriestype := (curve.is_line ? :path : :scatter)
            ribbon := (curve.band === nothing ? nothing : (curve.y - curve.band[1], curve.band[2] - curve.y))
            label --> "fit"
            curve.x, curve.y
        end
    end
    if has_both || picture.y === nothing
        @series begin
            subplot --> 1 + has_both
            seriestype := :scatter
            yscale := :identity
            yguide := picture.residual_name
            label := ""
            picture.x, picture.residuals
        end
    end
end

end
