# Opens what a release stored. Its argument is the folder.
using Ricci
using Serialization
using Test

const BLOCKS = (A=[0.0 1 2; 3 4 5], b=[0.5, -1.5], k=2.0)

@testset "stored" begin
    objects = deserialize(joinpath(ARGS[1], "objects.jls"))
    @test objects.formula(ones(3)) == [1, 2, 3]
    @test objects.gradient([1.0, 2.0]) == [3, 12]
    @test NamedTuple(objects.params) == BLOCKS && Ricci.frozen(objects.params) == [:b]
    @test collect(objects.ragged) == [[[1.0], Float64[], [2.0, 3.0]], [[4.0]]]
    @test Array(objects.array) == Float32[1 2; 3 4]
    @test NamedTuple(Ricci.load(joinpath(ARGS[1], "params.npz"))) == BLOCKS

    resumed, unbroken = Adam(Params(BLOCKS), 5.0), Adam(Params(BLOCKS), 0.1)
    @test Ricci.load!(resumed, joinpath(ARGS[1], "julia_adam.npz"), :epoch).epoch == 7
    foreach(step -> step!(unbroken, cos.(step .* (0.0:8.0))), 1:3)
    @test step!(resumed, cos.(3 .* (0.0:8.0))).flat ≈ unbroken.params.flat
end
