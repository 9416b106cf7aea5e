#include "ir/verify.h"

#include "ir/scan.h"

static void require(const Program *program, const Statement *statement, bool holds, const char *rule) {
  if (!holds)
    fail(program->graph->context, RICCI_ERROR_FORMULA, "internal error in the statement for '%s': %s",
         statement->tensor->name, rule);
}

// Whether `node` depends only on the first `count` indices of the statement.
static bool is_in_scope(const Statement *statement, const Node *node, int count) {
  if (!node) return true;
  FOR_EACH (index, node->free) {
    int position = nodes_find(&statement->indices, *index);
    if (position < 0 || position >= count) return false;
  }
  return true;
}

static void verify_statement(const Program *program, const Statement *statement, Map *defined) {
  Context *context = program->graph->context;
  int count = statement->indices.count;
  for (int i = 0; i < count; i++) {
    const Node *index = statement->indices.items[i];
    require(program, statement, is_in_scope(statement, index->low, i) && is_in_scope(statement, index->high, i),
            "a range depends on an inner index");
    require(program, statement, map_visit(context, defined, index), "another statement has the same index");
  }
  bool scoped =
      is_in_scope(statement, statement->value, count) && is_in_scope(statement, statement->condition, count);
  FOR_EACH (subscript, statement->subscripts) {
    scoped &= is_in_scope(statement, *subscript, count);
  }
  require(program, statement, scoped, "an index is not bound");
  require(program, statement, statement->subscripts.count == statement->tensor->rank, "the rank is wrong");
  Nodes nodes = statement_nodes(context, statement);
  FOR_EACH (item, nodes) {
    const Tensor *read = (*item)->tensor;
    if ((*item)->op != OP_LOAD) continue;
    require(program, statement,
            read->input >= 0 || map_get(defined, read) || reads_state(*item, statement->tensor),
            "a tensor is read before it is defined");
    require(program, statement, (*item)->count == read->rank, "a read has the wrong rank");
  }
  require(program, statement, map_visit(context, defined, statement->tensor) == !statement->accumulates,
          "a tensor is not defined exactly once");
}

void verify_program(const Program *program) {
  Map defined = {0};
  FOR_EACH (statement, program->statements) {
    verify_statement(program, statement, &defined);
  }
}
