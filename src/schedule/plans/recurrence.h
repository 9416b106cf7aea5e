// A scan as one persistent kernel. Its chains are the sequences that do not read each other. Each step of a
// chain runs the same phases, which hand values on through memory that is local to the chain.
#pragma once

#include "ir/program.h"

// Memory of a chain. It starts as zeros, and so does what pads it.
typedef struct {
  Tensor *now, *before; // the values of this step and of the one before; they swap places, if `is_double`
  bool is_double, is_read;
  int64_t turns;         // if not 0, it is a ring: its first axis holds so many steps, and `before` is `now`
  int64_t elements;      // with padding
  int64_t offset, bytes; // of one of the two
  int parts;             // if not 0, each value is the sum of so many, which divide the elements among them
} Local;

// results[rows] = sum[terms](weight[rows, terms] * vector[terms]), with weights that no step changes.
typedef struct {
  Nodes rows, terms;
  int64_t row_count, depth;
  Node *weight;
  bool is_chained; // 0 times anything is 0
  Local *results, *vector;
  bool reads_before;
  // On a GPU: each thread takes `tile_terms` terms of `tile_rows` rows, and `split` threads share those rows.
  int tile_rows, tile_terms, split;
} StepProduct;

// A product, or else stores for each value of the indices. Phases of one level do not wait for each other.
typedef struct {
  int level;
  StepProduct *product;
  Nodes indices;
  Statements stores;
  // On a CPU.
  Node *low, *high;    // the last index is needed only between these; NULL for all of it
  Statements interior; // the stores for elements that lie EDGE_ELEMENTS or more from both ends; may be empty
} Phase;
enum { EDGE_ELEMENTS = 2 };

typedef struct {
  Nodes batch;             // the indices of the chains; those that the weights depend on come first
  int64_t chains, sharing; // all of them, and how many in a row have the same weights
  Node *time;
  bool is_reverse;
  LIST(Phase *) phases, preparations; // a CPU runs the latter before the first step
  LIST(Local *) locals;
  int levels;
  int64_t local_bytes; // of one chain
  int slots;           // the most chains that a task, or a team of GPU blocks, takes at once
  double step_work;    // of one chain

  // On a GPU.
  int product_threads, map_threads, cluster;
  bool streams_weights; // they do not fit the registers of a cluster
} Recurrence;

// A CPU's products take this many chains at a time, by a panel of this many vectors of rows.
enum { CPU_TILE_CHAINS = 6 };
static inline int cpu_panel_vectors(int vector_registers) { return vector_registers >= 32 ? 4 : 2; }
// What a GPU keeps of a chain besides its locals is at most this large.
enum { CHAIN_RECORD_BYTES = 8 * (RICCI_MAX_RANK + 4) };
// A GPU thread reads ahead for at most this many elements of a phase.
enum { MAX_PREFETCH_ROUNDS = 4 };
enum { MAX_JOINED_SCANS = 8 };

// Whether the condition holds just where there is a previous step, or else a next one.
bool asks_for_step(Graph *graph, const Recurrence *recurrence, Node *condition, bool is_previous);
