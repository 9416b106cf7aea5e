// Statements whose tensors are too large to store run for a portion of their rows at a time.
//
//   h[n,u] = f(x[n,u]);  g[n,v] = sum[u](h[n,u] * w[u,v]);  y[v] = sum[n](g[n,v])
//
// becomes a pass, in which X, H and G hold one portion:
//
//   for each portion of n:   X from x;  H[n,u] = f(X[n,u]);  G[n,v] = sum[u](H[n,u] * w[u,v]);  y += sum[n](G)
//
// Within it they are ordinary dense tensors, which all laws and strategies take. Each holds the rows that its
// readers need, so those that a window reads beyond a portion are made twice. The rows that are left over, or
// that meet the ends of the axis, get the same statements once more. Rows that need a total, as in a batch
// norm, are made again in a later pass.
#pragma once

#include "transform/laws/laws.h"
#include "transform/segments/segments.h"

typedef struct {
  int axis;     // of the largest tensor
  double limit; // of the workspace
  double share; // of that, for the named tensors of a portion
} Portioning;

// Replaces the lowered statements, and returns their pass. Its count is 0, and they stay, if the axis will not
// do.
Segments cut_into_portions(Program *program, Dtype real, Portioning how, Statements *statements);
