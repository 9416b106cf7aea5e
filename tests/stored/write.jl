# The part of write.py that is stored from Julia.
using Ricci
using Serialization

params() = Params(A=[0.0 1 2; 3 4 5], b=[0.5, -1.5], k=2)

optimizer = Ricci.Adam(params(), 0.1)
foreach(step -> Ricci.step!(optimizer, cos.(step .* (0.0:8.0))), 1:2)
Ricci.save("julia_adam.npz", optimizer; epoch=7)

serialize("objects.jls", (
    formula=Ricci.options(ricci"y[i] = i * x[i]"; threads=1),
    gradient=grad(ricci"loss = sum[i](x[i]^3)", :x),
    params=Ricci.freeze!(params(), :b),
    ragged=ragged([[[1.0], Float64[], [2.0, 3.0]], [[4.0]]]),
    array=DeviceArray(Float32[1 2; 3 4], :cpu)))
