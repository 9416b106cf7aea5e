// Laws of algebra on a lowered program. They keep every value but for rounding.
#pragma once

#include "ir/interval.h"

typedef struct {
  Program *program;
  Graph *graph;
  Dtype real;
  double room;           // the bytes that one new tensor may take
  Statements statements; // so far; a law adds those that define its own tensors
  bool is_for_gpu;
  Map shared; // what has been stored for several readers, by a key for its value
} Algebra;

// Values that two kernels must agree on are marked, so that none takes a quicker form of them.
Statements pin_sensitive_values(Algebra *algebra, Statements statements);
// A position at which a `+=` adds is stored, if computed terms compete for it and there is room.
Statements store_positions(Algebra *algebra, Statements statements);
// Whether one is left in the statement. A law must then rewrite all of its roots alike, or none.
bool adds_at_computed_position(Context *context, const Statement *statement);
// Where it would show, exponentials in sums keep their subnormal results.
Statements keep_tiny_exponentials(Graph *graph, Statements statements);
// A logsumexp that something is measured from becomes a peak and the logarithm of the rest.
Statements split_peaks(Algebra *algebra, Statements statements);
// Whether its range moves with an index that its terms lack. Such a logsumexp is not split.
bool shares_its_terms(Graph *graph, Node *reducer);
// A condition that an index equals a label picks one term, or makes a scatter if there are enough groups.
Statements reduce_by_groups(Algebra *algebra, Statements statements, int least_groups);
// A condition that keys pass a threshold makes a sort and running results.
Statements reduce_in_sorted_order(Algebra *algebra, Statements statements);
// A condition that keys equal one from the data makes a sort, and a reducer over a run of it.
Statement reduce_by_equal_keys(Algebra *algebra, Statement statement);
// Products with a matrix that each row looks up become a sort of the rows, and a batch of matrix products.
Statements group_by_matrix(Algebra *algebra, Statements statements);
// Whether it would do so for a sum over so many rows into one of `keys` matrices with these sides.
bool sums_in_blocks(const Algebra *algebra, double rows, int64_t keys, double width, double depth);
// Tables that are all looked up at the same places are copied side by side.
Statements turn_tables(Algebra *algebra, Statements statements);
// A `+=` at places that follow from its indices alone becomes a sum of reads.
Statements read_preimages(Algebra *algebra, Statements statements);
// So does one of products for each pair, over ranges from the data.
Statements read_covering_rows(Algebra *algebra, Statements statements);
// A large `+=` of rows becomes a sort of the rows, and a sum for each target.
Statements gather_by_target(Algebra *algebra, Statements statements);
// A factor of a `+=` in a derivative that follows from the target is applied after the additions.
Statements factor_out_targets(Algebra *algebra, Statements statements);
// A range from the data is checked at its ends, and kept within its axes.
Statements check_lengths_once(Algebra *algebra, Statements statements);
// A nest of sums along diagonals that no tile could take stores its other sums first.
Statements sum_diagonals_last(Algebra *algebra, Statements statements);
// A sum whose range holds at most one term becomes that term.
Statements take_single_terms(Algebra *algebra, Statements statements);
// A reducer that sees only a quotient of an index is computed once for each value of that.
Statements name_coarse_reducers(Algebra *algebra, Statements statements);
// An index that is divided in a read, or in a target, becomes two.
Statement split_into_digits(const Algebra *algebra, Statement statement);
Statement split_by_targets(Graph *graph, Statement additions);
// The loops of a `+=` that do not move its target become sums.
Statement sum_before_scattering(Graph *graph, Statement statement);
// Two `+=` into one tensor at the same targets become one.
Statements join_scatters(Graph *graph, Statements statements);
// A long sum that counts only in a section of an axis is computed for that alone.
Statements compute_in_sections(Algebra *algebra, Statements statements);
// A mask on the terms of a long reducer becomes its bounds.
Node *bounds_from_masks(Graph *graph, Node *node);
// Of bounds that follow both sides of a product, those of one become a mask again. So do those that only keep a
// read in bounds.
Node *bounds_of_one_side(Graph *graph, Node *node);
// A condition on the terms of a product goes to its factors.
Node *mask_factors(Graph *graph, Node *node);
// Whether the term of the sum is, under its conditions and inner sums, a product with rows and columns.
bool is_masked_product(Graph *graph, const Node *term, const Node *sum);
// Whether the node is zero wherever some condition on two of its indices fails.
bool is_masked(Graph *graph, Node *node);
// A long sum of added products becomes a sum for each.
Node *sum_addends_apart(Graph *graph, Node *node);
// A sum of a product of several factors gets its cheapest order.
Node *order_factors(Graph *graph, Node *node);
// Takes out of each addition in a derivative the factors that move with the summed indices, if both sides have
// them.
Node *with_common_factors(Graph *graph, Nodes summed, Node *term);
// Makes one sum of those in a derivative that are added and share a factor.
Node *join_sums(Graph *graph, Node *node);
// A product along diagonals is read from a plain one.
Node *straighten_products(Algebra *algebra, Node *node);
// Whether the node is `sum[p](ifelse(p == place, value, 0))`.
bool is_pick(Graph *graph, Node *node);
// A sum over a long window of a matrix becomes a product with a band.
Node *as_band_product(Graph *graph, Node *sum);
// Whether a sum of the term multiplies a band, whose rows bound the index, with a matrix that they share.
bool is_band_product(Graph *graph, Node *term, Node *index);
// A short range that slides with an outer index becomes a fixed one, and a strided one is taken phase by phase.
enum { MAX_PHASES = 8 };
Node *fix_windows(Algebra *algebra, Node *node);
// Of several summed indices, a long one whose range moves is summed first.
Node *sum_long_ranges_first(Algebra *algebra, Node *node);
// A long sliding window is put together from short ones.
Node *split_long_windows(Algebra *algebra, Node *node);
// A sum whose weights decay with the gap between two places is read from running sums.
Node *sum_with_decay(Algebra *algebra, Node *sum);
// A product over a padded window is taken for each tap without the padding, and the taps are then added.
Node *store_taps(Algebra *algebra, Node *node);
// What a window reads under a guard, or has to compute, is stored once with its padding.
Node *store_padded_operands(Algebra *algebra, Node *node);

// A derivative puts 0 in place of a logsumexp of -inf. This gives that logsumexp, and any other node as it is.
Node *without_guard(Node *node);
// A new tensor with these extents, and its definition. Its subscripts may differ from its indices.
Tensor *define_intermediate(Algebra *algebra, const char *name, Nodes extents, Statement definition);
// Rewrites the expressions of the statements outside scans, which keep their indices.
Statements rewrite_outside_scans(Algebra *algebra, Statements statements, Node *(*visit)(Rewriter *, Node *),
                                 void *state);
// The last statement for the tensor so far, if that defines all of it.
Statement *plain_start(const Algebra *algebra, const Tensor *tensor);
// Whether the statement adds reals to such a definition of a dense tensor.
bool adds_to_a_plain_start(const Algebra *algebra, const Statement *statement);
// Adds a value to that definition, in terms of its indices, and makes it the last statement.
void add_to_start(Algebra *algebra, const Tensor *tensor, Node *total);
// Removes it from the statements so far.
Statement take_statement(Algebra *algebra, Statement *found);
// `replace` returns whether it has defined the statement's tensor anew, with that addition in it.
Statements replace_additions(Algebra *algebra, Statements statements,
                             bool (*replace)(Algebra *, const Statement *));
// Defines a tensor as the value for all of some dense indices, and gives a read of that.
Node *name_over(Algebra *algebra, const char *name, Nodes indices, Node *value);
// The same, and the tensor stays stored.
Node *define_over(Algebra *algebra, const char *name, Nodes indices, Node *value);
// The same, unless an earlier call has stored a value whose key is equal but for the names of these indices.
Node *define_once(Algebra *algebra, const char *name, Nodes indices, Node *value, Node *key);
// The product of two factors of a derivative. NULL stands for 1.
Node *chain_of(Graph *graph, Node *a, Node *b);
// A new index from 0.
Node *counting(Graph *graph, const char *name, int64_t count);
// How many values of a dense index meet a condition that holds up to some value, and for none after it.
Node *count_by_bisection(Graph *graph, Node *index, Node *condition);
// Whether to sort the keys and look up the queries takes less time than to visit the pairs.
bool sorting_pays(const Algebra *algebra, double keys, double queries, double pairs);
// Whether each runs from 0 over a fixed range.
bool are_dense(Nodes indices);
// Whether the node is a constant of just that value.
bool equals_constant(const Node *node, const Node *number);
// Whether two subscripts are equal, though each check of one is a node of its own.
bool is_same_place(const Node *a, const Node *b);
