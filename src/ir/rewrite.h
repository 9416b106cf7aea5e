// Walking and rebuilding expressions, with each shared node visited once.
#pragma once

#include "base/map.h"
#include "ir/node.h"

typedef struct Rewriter Rewriter;
struct Rewriter {
  Graph *graph;
  // Gives the replacement of a node; it calls `rewrite_arguments` to go deeper. NULL only goes deeper.
  Node *(*visit)(Rewriter *, Node *);
  void *state;
  Map done; // may be filled beforehand, to replace given nodes
};

// NULL stays NULL.
Node *rewrite(Rewriter *rewriter, Node *node);
// The node with its arguments rewritten. A reducer is opened, so `visit` sees indices with their ranges.
Node *rewrite_arguments(Rewriter *rewriter, Node *node);
// A fresh index whose range is the rewritten range of `index`; from now on it replaces `index`.
Node *rewrite_index(Rewriter *rewriter, Node *index);
Node *rewrite_with(Graph *graph, Node *node, Node *(*visit)(Rewriter *, Node *), void *state);

// Appends the nodes under `root` that are not in `seen`, arguments first, including the closed bodies of
// reducers.
void collect_nodes(Context *context, Node *root, Map *seen, Nodes *order);
Nodes nodes_under(Context *context, Node *root);
Nodes nodes_under_all(Context *context, Nodes roots);
// The indices that the nodes depend on, and those that their ranges do in turn, outermost first.
Nodes indices_needed(Context *context, Nodes nodes);
// The indices of the node, as they first appear in it.
Nodes indices_in_order(Context *context, Node *node);
// A key that is the same for lowered nodes that are equal but for the names of these indices, over these
// ranges.
Node *closed_over(Graph *graph, Node *node, Nodes indices, Nodes ranges);
