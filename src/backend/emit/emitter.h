// Renders expressions as C or CUDA, which differ only in their preludes.
//
// Code goes into nested scopes. Each value lands in the innermost scope that binds an index it depends on, so
// work leaves the loops that it does not need. A value that depends on a lane index is a vector.
#pragma once

#include "schedule/schedule.h"

typedef enum {
  ARGUMENT_TENSOR,
  ARGUMENT_HOST_SCALAR,
  ARGUMENT_KNOWN,
  ARGUMENT_SLAB_START,
  ARGUMENT_FAULT
} ArgumentKind;

// One 8-byte field of the struct that a kernel takes.
typedef struct {
  ArgumentKind kind;
  const Tensor *tensor;
  const Node *node;
} Argument;
typedef LIST(Argument) Arguments;

// An argument as a kernel gets it.
typedef union {
  void *pointer;
  int64_t integer;
  double wide;
  float narrow;
} Word;
static inline Word word_of(const Argument *argument, Number value, Dtype real) {
  if (argument->node->type != TYPE_REAL) return (Word){.integer = number_integer(value)};
  return real == DTYPE_F32 ? (Word){.narrow = (float)number_real(value)} : (Word){.wide = number_real(value)};
}

typedef struct Scope {
  struct Scope *outer;
  Text code;
  Map names;            // of the values that are available here
  Nodes bound, awaited; // the leaves that it binds; reducers that will be needed, and may share a loop
  bool in_reducer;
} Scope;

typedef struct {
  Node *first; // a scalar
  const char *count;
} Lanes;

typedef struct {
  Node *column; // runs along it; NULL if no row is held
  Map elements; // for each read at that column, its place in the registers
} HeldRow;

typedef struct {
  Context *context;
  Graph *graph;
  const Schedule *schedule;
  const Kernel *kernel;
  Scope *scope;
  Map vectors, lanes; // the leaves that are vectors; for each lane index, its Lanes
  HeldRow row;
  Map strides, fields;
  Tensors aligned;                // those whose neighbours a GPU moves together
  LIST(int64_t) compiled_strides; // sizes that the kernel has compiled in anyway
  Arguments arguments;
  Text declarations; // of the fields
  int name_count;
  bool calls_apart;              // costly functions are not inlined
  bool gathers_apart;            // nor are reads with a stride
  int unrolled_reads;            // so far, of those that take each lane by itself
  Map constants;                 // the real ones that it has written
  const Map *compiled_constants; // unless it is NULL, all other real constants are arguments
} Emitter;

static inline bool has_vectors(const Emitter *emitter) { return !emitter->schedule->target.is_gpu; }

// emitter.c
// A scope inside the current one, or the first of a function.
void open_scope(Emitter *emitter);
// Returns its code.
const char *close_scope(Emitter *emitter);
void emit_line(Emitter *emitter, const char *format, ...) PRINTF_LIKE(2);
// Inserts code that is already in lines.
void emit_block(Emitter *emitter, const char *head, const char *body);
const char *fresh_name(Emitter *emitter, const char *stem);
const char *type_name(Type type, bool vector);
const char *element_type(const Tensor *tensor);
void bind_leaf(Emitter *emitter, Node *leaf, const char *code, bool vector);
// Within the current scope, `code` stands for the node.
void give_name(Emitter *emitter, const Node *node, const char *code);
Node *bind_variable(Emitter *emitter, const char *code, Type type, bool vector);
// Lane l of `index` is first + l, or the last such value if l is not below `count`.
void bind_lanes(Emitter *emitter, Node *index, const char *first, const char *count);
bool is_vector(const Emitter *emitter, const Node *node);
Scope *home_scope(const Emitter *emitter, const Node *node);
const char *find_name(const Emitter *emitter, const Node *node);
const char *argument_field(Emitter *emitter, Argument argument);
// An integer of the plan, as an argument.
const char *emit_parameter(Emitter *emitter, int64_t value);
// The number of values that the indices take together, as an argument.
const char *emit_count(Emitter *emitter, Nodes indices);

// values.c
const char *emit_value(Emitter *emitter, Node *node);
// The same, spread over all lanes if it is a scalar and `vector` is set.
const char *emit_as(Emitter *emitter, Node *node, bool vector);

// access.c
// The lane index, if it is the only vector that the node depends on.
Node *only_lane(const Emitter *emitter, const Node *node);
// Where a read lies in its tensor, in elements.
Node *element_offset(Emitter *emitter, const Node *read);
const char *read_code(Emitter *emitter, Node *read);
const char *tensor_field(Emitter *emitter, const Tensor *tensor);
// The suffix of the function that a `min=` or `max=` calls.
const char *extreme_name(Context *context, const Statement *store);
void emit_stores(Emitter *emitter, Statements stores, const char *guard);
// The stores inside a loop for each of `loops`.
void emit_in_loops(Emitter *emitter, Nodes loops, const char *guard);
// Binds each index to its part of a flat position, with the last one running fastest.
void emit_unravel(Emitter *emitter, Nodes indices, const char *position, const char *type);

// computed_reads.c
// Opens a scope for the lane `l`, whose index is so far from the first. The rewriter gives the roots for it.
Rewriter open_lane(Emitter *emitter, Nodes roots, Node *lane, const char *number);
// A vector whose elements lie in no known order; NULL for any other read.
const char *computed_read(Emitter *emitter, Node *read);

// reducers.c
// Announces the reducers that the roots need.
void await_reducers(Emitter *emitter, Nodes roots);
void emit_reducer(Emitter *emitter, Node *reducer);
// early_reads.c
// On a GPU: all reads of the roots, and those integers that the kernel's indices alone look up.
void read_first(Emitter *emitter, Nodes roots);
void read_subscripts_first(Emitter *emitter);
// look_ahead.c
// So many rows hide a miss of all caches. A smaller tensor is in one of them anyway.
enum { ROWS_AHEAD = 8, LEAST_FAR_BYTES = 1 << 20 };
// Prefetches the rows along `lane` that a later value of `index` will look up, if `condition` holds for it.
// Each value looks up so many `rows`.
void emit_look_ahead(Emitter *emitter, Nodes roots, Node *index, double rows, Node *lane, Node *condition);
// The same for one value of the index.
void emit_row_prefetches(Emitter *emitter, Nodes roots, Node *index, Node *ahead, Node *lane, Node *condition);
// How far ahead a scatter asks for the rows along `lane` that it adds to.
int additions_ahead(const Emitter *emitter, const Node *lane);
// The long loop that picks the targets of a scatter, if those lie beyond the near caches. Else NULL.
Node *index_of_far_targets(const Emitter *emitter);
// Asks for the target, and the looked-up terms, some steps after `position` in that loop.
void emit_element_prefetches(Emitter *emitter, Node *index, Node *position);
// Asks for rows in the loop of reducers over `index`.
void look_ahead_of_terms(Emitter *emitter, Nodes terms, Node *index, bool has_lanes);
// rows.c
// Stores, after which reads of the same elements take the stored values.
void emit_and_keep(Emitter *emitter, Statements stores, const char *guard);
void emit_row(Emitter *emitter, const char *guard);
void store_column_sums(Emitter *emitter);
// held_rows.c
// Reads the row into registers, if the kernel has any for it. A loop over it then counts its steps as `n`.
void hold_row(Emitter *emitter);
bool runs_over_held_row(const Emitter *emitter, const Node *index);
const char *held_position(Emitter *emitter);
// Within the current scope, the reads of the values come from those registers.
void name_held_reads(Emitter *emitter, Nodes values, Node *index);
void emit_over_held_row(Emitter *emitter, const char *body);
// ranked.c
const char *emit_order_statistic(Emitter *emitter, Node *reducer);
