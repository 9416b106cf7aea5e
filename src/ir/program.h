// A formula: tensors, and the statements that define them.
#pragma once

#include "base/text.h"
#include "ir/rewrite.h"

// How elements are stored. Reals come first; a call computes in float32 or float64 alone. In a
// program, a complex tensor has the type of its parts.
typedef enum {
  DTYPE_F32,
  DTYPE_F16,
  DTYPE_BF16,
  DTYPE_F64,
  DTYPE_I32,
  DTYPE_I64,
  DTYPE_BOOL,
  DTYPE_C64,
  DTYPE_C128
} Dtype;
enum { RANK_UNKNOWN = -1 };
typedef struct Rows Rows;
typedef LIST(Rows *) RowsList;

// The place of a tensor in a recurrence. The statements of one scan follow each other.
typedef struct {
  int number; // from 1; 0 outside any scan
  bool is_reverse;
  int time_axis;
  bool has_second; // the scan has two indices
  int second_axis;
} ScanPlace;

struct Tensor {
  const char *name;
  Type type;
  int rank; // RANK_UNKNOWN for an input that is only asked for its size
  // NULL for an axis of an input that is tied to no other: use `tensor_extent`.
  Node *extents[RICCI_MAX_RANK];
  // What stands for the subscripts in extents that depend on earlier axes. All NULL if none does.
  Node *axes[RICCI_MAX_RANK];
  int levels; // its last ragged axis; 0 if it is dense. The axes up to that one are packed into one.
  ScanPlace scan;
  int input, output;   // its position among the inputs or outputs, or -1
  bool is_accumulated; // the target of a +=, min= or max=
  bool is_complex;     // to the caller; here a last axis holds its two parts
  bool is_logsumexp;   // and nothing else
  bool is_observed;    // defined by ~: a fit compares it with data of the same name
  bool must_be_real;   // a derivative is taken with respect to it

  // The rest is set when the program is bound to arguments.
  bool is_bound;
  Dtype dtype;
  int64_t shape[RICCI_MAX_RANK], strides[RICCI_MAX_RANK]; // a ragged axis has the shape of its longest row
  Rows *rows;                      // of its last ragged axis; once it is packed, of its first axis
  Tensor *rows_like;               // an earlier input with equal rows, whose lengths stand for its own
  Tensor *remainders;              // laid out alike; takes what atomic additions into this one round away
  Tensor *last_step;               // takes the place of a scan's tensor that is only read at its end
  bool is_last_step, stays_stored; // the latter is never computed where it is read
  bool prefers_storage;            // it is computed there only if it has no room
  bool is_counter;                 // of a pass, which lies between its definition and the addition to it
  bool is_finite;                  // each element, whatever the inputs hold
  bool ends_runs;                  // each element is the end of the run along the last axis that it lies in
  bool is_capacity;    // its size stands for the total of a packed axis, which a run may find smaller
  bool is_host_scalar; // passed by value
  bool known;          // a scalar whose `value` the plan is made for
  Number value;
  int64_t offset;           // of an intermediate, in the workspace
  int64_t run, step_in_run; // of a table of offsets: so many neighbours mostly lie that far apart
  bool is_local;            // an intermediate that a kernel keeps in memory of its own
  unsigned padded_axes;     // a bit for each that `pad_scans` has made
};
typedef LIST(Tensor *) Tensors;

// As the caller and the text count.
static inline int written_rank(const Tensor *tensor) {
  return tensor->rank - (tensor->is_complex && tensor->rank > 0);
}

static inline bool is_scanned_axis(const Tensor *tensor, int axis) {
  const ScanPlace *scan = &tensor->scan;
  return scan->number && (axis == scan->time_axis || (scan->has_second && axis == scan->second_axis));
}

// The signs `=`, `+=`, `min=` and `max=`. A tensor takes only one of the last three.
typedef enum { DEFINES, ADDS, KEEPS_MIN, KEEPS_MAX } Accumulation;

// tensor[subscripts] = value, or += value where `condition` holds, for all values of the indices.
typedef struct {
  Tensor *tensor;
  Nodes indices, subscripts;
  Node *value;
  Accumulation accumulates;
  Node *condition; // may be NULL
} Statement;
typedef LIST(Statement) Statements;

static inline bool keeps_extreme(const Statement *statement) { return statement->accumulates > ADDS; }
// What joins a value to the element that it goes into.
static inline Op joining_op(Accumulation kind) {
  return kind == KEEPS_MIN ? OP_MIN : kind == KEEPS_MAX ? OP_MAX : OP_ADD;
}
static inline Op joining_reducer(Accumulation kind) {
  return kind == KEEPS_MIN ? OP_MINIMUM : kind == KEEPS_MAX ? OP_MAXIMUM : OP_SUM;
}
static inline const char *sign_of(Accumulation kind) {
  return (const char *[]){"=", "+=", "min=", "max="}[kind];
}

typedef struct {
  const char *tensor;
  int axis;
  Node *extent;
} Axis;

// Axes that one index runs over. They must all have one extent or, if `limit` is shorter, either that or the
// limit. Where these depend on indices, that holds for all their values.
typedef struct {
  const char *index; // NULL when the axes must agree because one is the derivative of the other
  LIST(Axis) axes;
  Node *limit; // may be NULL
} Agreement;

typedef struct {
  const char *name;
  int levels;
} RaggedInput;
typedef LIST(RaggedInput) RaggedInputs;

typedef struct {
  Graph *graph;
  int base, scan_count;
  int written_size;          // of a derivative: the operations in the formula that it stems from
  bool outputs_are_inferred; // nobody named them; false in any copy
  RaggedInputs ragged;       // also those that only a derivative has
  RowsList rows;             // once it is bound
  // Once scans are padded: the widths that were measured on this call's rows, as text; and the integer that
  // stands where no read will find it.
  const char *widths;
  Node *any_value;
  Tensors tensors, inputs, outputs;
  NameMap by_name;
  Statements statements;
  LIST(Agreement) agreements;
} Program;

Program *program_create(Context *context, int base);
Tensor *program_add_tensor(Program *program, const char *name, Type type, int rank);
void program_add_input(Program *program, Tensor *tensor);
// How many ragged levels the input of that name has.
int program_levels_of(const Program *program, const char *name);
void program_set_outputs(Program *program, Tensors outputs);
Tensor *program_find(const Program *program, const char *name);
void program_rename(Program *program, Tensor *tensor, const char *name);
// `name` or, if that is taken, the same with a suffix such as _2.
const char *program_unused_name(const Program *program, const char *name);
// A new tensor with an axis for each index, and the statement that defines it, which the caller places.
Statement make_definition(Program *program, const char *name, Nodes indices, Node *value);
// Widens the type of the tensor to hold what the statement stores, and notes the value of a known scalar.
void statement_settle_tensor(const Statement *statement);
// Drops the statements that no output needs.
void program_prune(Program *program);

// A copy that shares nothing with `source`. `prepare` may change each input before any expression reads it.
Program *program_copy(Context *context, const Program *source, void (*prepare)(Program *, Tensor *, void *),
                      void *state);

Node *tensor_extent(Graph *graph, Tensor *tensor, int axis);
// The extent in the row that the subscripts of the earlier axes pick.
Node *tensor_extent_at(Graph *graph, Tensor *tensor, int axis, Node *const *subscripts);
// The same as the memory has it, whatever other axes this one is tied to.
Node *stored_extent_at(Graph *graph, Tensor *tensor, int axis, Node *const *subscripts);
// `extent` may depend on `indices`, which stand for the earlier axes.
void tensor_set_extent(Graph *graph, Tensor *tensor, int axis, Node *extent, Node *const *indices);
Node *load_at(Graph *graph, Tensor *tensor, Nodes subscripts);
// New indices that run over all of the tensor.
Nodes indices_of_axes(Graph *graph, Tensor *tensor);
// Whether each subscript of a read, or of the size of a row, is an index over all of its axis.
bool reads_whole_axes(Graph *graph, Node *read);
// The value, the subscripts, the bounds and the condition.
Nodes statement_roots(Context *context, const Statement *statement);
bool is_empty_statement(const Statement *statement);
Statement rewrite_statement(Rewriter *rewriter, const Statement *statement);
// The same, but its indices stay. A law that changes a rounding must reach the subscripts too: a position that
// stands both there and in a value would otherwise break a near tie in two ways.
void rewrite_roots(Graph *graph, Statement *statement, Node *(*visit)(Rewriter *, Node *), void *state);
// Every node of a statement, the ranges of its indices included.
Nodes statement_nodes(Context *context, const Statement *statement);
// Whether the nodes hold a read of a tensor that is in the set.
bool reads_from(Nodes nodes, const Map *tensors);
