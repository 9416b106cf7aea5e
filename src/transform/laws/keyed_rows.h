// Rows that data give a key, and the counting sort of those which two laws rest on.
#pragma once

#include "transform/laws/laws.h"

typedef struct {
  Node *key, *condition; // the latter leaves rows out, and may be NULL
  Nodes rows;            // the indices that these depend on
  int64_t keys;

  // Once they are counted.
  Node *own_key, *rank; // of a row: reads of its key, and of the number of earlier rows with that key
  Node *group, *count;  // an index over the keys, and a read of the rows that it has
} KeyedRows;

// Whether one subscript of the access comes from data, and all others are plain indices that it does not have.
bool find_key(const Node *access, KeyedRows *keyed);
Nodes without_rows(Context *context, const KeyedRows *keyed, Nodes indices);
Node *with_key(Graph *graph, const KeyedRows *keyed, Node *node, Node *key);
void count_rows(Algebra *algebra, KeyedRows *keyed);
