// A formula: tensors, and the statements that define them.
#pragma once

#include "base/text.h"
#include "ir/rewrite.h"

typedef enum { DTYPE_F32, DTYPE_F64, DTYPE_I32, DTYPE_I64, DTYPE_BOOL } Dtype;
enum { RANK_UNKNOWN = -1 };

struct Tensor {
  const char *name;
  Type type;
  int rank; // RANK_UNKNOWN for an input that is only asked for its size
  // NULL for an axis of an input that is tied to no other: use `tensor_extent`.
  Node *extents[RICCI_MAX_RANK];
  int input, output;   // its position among the inputs or outputs, or -1
  bool is_accumulated; // the target of a +=
  bool must_be_real;   // a derivative is taken with respect to it

  // The rest is set when the program is bound to arguments.
  bool is_bound;
  Dtype dtype;
  int64_t shape[RICCI_MAX_RANK], strides[RICCI_MAX_RANK];
  bool is_host_scalar; // passed by value
  bool known;          // a scalar whose `value` the plan is made for
  Number value;
  int64_t offset; // of an intermediate, in the workspace
};
typedef LIST(Tensor *) Tensors;

// tensor[subscripts] = value, or += value where `condition` holds, for all values of the indices.
typedef struct {
  Tensor *tensor;
  Nodes indices, subscripts;
  Node *value;
  bool accumulates;
  Node *condition; // may be NULL
} Statement;
typedef LIST(Statement) Statements;

typedef struct {
  const char *tensor;
  int axis;
  Node *extent;
} Axis;

// Axes that one index runs over. They must all have one extent or, if `limit` is shorter, either that or the
// limit.
typedef struct {
  const char *index; // NULL when the axes must agree because one is the derivative of the other
  LIST(Axis) axes;
  Node *limit; // may be NULL
} Agreement;

typedef struct {
  Graph *graph;
  int base;
  Tensors tensors, inputs, outputs;
  Statements statements;
  LIST(Agreement) agreements;
} Program;

Program *program_create(Context *context, int base);
Tensor *program_add_tensor(Program *program, const char *name, Type type, int rank);
void program_add_input(Program *program, Tensor *tensor);
void program_set_outputs(Program *program, Tensors outputs);
Tensor *program_find(const Program *program, const char *name);
// `name`, or name_2, name_3 and so on if it is taken.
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
Node *load_at(Graph *graph, Tensor *tensor, Nodes subscripts);
Statement rewrite_statement(Rewriter *rewriter, const Statement *statement);
// Every node of a statement, the ranges of its indices included.
Nodes statement_nodes(Context *context, const Statement *statement);
