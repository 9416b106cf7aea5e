// Statements whose tensors are too large to store run for a portion of their rows at a time.
//
//   h[n,u] = f(x[n,u]);  g[n,v] = sum[u](h[n,u] * w[u,v]);  y[v] = sum[n](g[n,v])
//
// becomes a pass, in which X, H and G hold one portion:
//
//   for each portion of n:   X from x;  H[n,u] = f(X[n,u]);  G[n,v] = sum[u](H[n,u] * w[u,v]);  y += sum[n](G)
//
// Within it they are ordinary dense tensors, which all laws and strategies take. The rows that are left over
// get the same statements once more. Rows that need a total, as in a batch norm, are made again in a later
// pass.
#pragma once

#include "transform/laws/laws.h"
#include "transform/segments/segments.h"

// Replaces the lowered statements, and returns their pass. Its count is 0, and they stay, if no axis will do.
// `limit` is that of the workspace, of which the named tensors of a portion take `share`.
Segments cut_into_portions(Program *program, Dtype real, double limit, double share, Statements *statements);
