// The statements of a scan read each other, so they are surveyed until all extents are known.
#include "front/scan_block.h"
#include "ir/linear.h"

static Declaration *index_named(Declarations indices, const char *name) {
  FOR_EACH (index, indices) {
    if (same_string((*index)->text.name->text, name)) return *index;
  }
  return NULL;
}

Declaration *time_of(const ScanBlock *block, const Member *member, int which) {
  return index_named(member->indices, block->head[which].name->text);
}

// One for each axis of a definition's tensor. A `before` may lack those of the scan.
static Nodes stand_ins(const ScanBlock *block, const Member *member) {
  Parser *parser = block->parser;
  const Tensor *tensor = member->tensor;
  Nodes nodes = {NEW(parser->context, Node *, tensor->rank), tensor->rank, tensor->rank};
  for (int which = 0; which < block->index_count; which++)
    nodes.items[scan_axis(tensor, which)] =
        make_variable(parser->graph, block->head[which].name->text, TYPE_INT);
  for (int i = 0; i < member->indices.count; i++)
    nodes.items[axis_of_index(member, i)] = member->indices.items[i]->stand_in;
  return nodes;
}

// Extents that are known hold for the left side, and the statement's own reads must agree with them.
static void survey_member(ScanBlock *block, Member *member) {
  Parser *parser = block->parser;
  Tensor *tensor = member->tensor;
  bool accumulates = member->outline.accumulates;
  block->current = member;
  survey_statement(parser, &member->outline, accumulates ? tensor : NULL);
  member->indices = (Declarations){0};
  for (int i = 0; i < member->outline.indices.count; i++)
    PUSH(parser->context, member->indices, parser->declared.items[i]);
  if (accumulates) return;
  Nodes left = stand_ins(block, member);
  for (int i = 0; i < member->indices.count; i++) {
    Declaration *index = member->indices.items[i];
    int axis = axis_of_index(member, i);
    if (!tensor->extents[axis] || index->high) continue;
    index->is_settled = true;
    index->inferred = tensor_extent_at(parser->graph, tensor, axis, left.items);
    PUSH(parser->context, index->agreement.axes, (Axis){tensor->name, axis, index->inferred});
  }
}

// Whether the bound depends on no more than the first `count` of the indices.
static bool depends_only_on(const Node *bound, Nodes indices, int count) {
  FOR_EACH (leaf, bound->free) {
    int position = nodes_find(&indices, *leaf);
    if (position < 0 || position >= count) return false;
  }
  return true;
}

static bool learn_from_left(const ScanBlock *block, const Member *member) {
  if (member->outline.accumulates) return false;
  Tensor *tensor = member->tensor;
  Nodes left = stand_ins(block, member);
  bool learned = false;
  for (int i = 0; i < member->indices.count; i++) {
    const Declaration *index = member->indices.items[i];
    Node *bound = index->high ? index->high : index->inferred;
    int axis = axis_of_index(member, i);
    if (tensor->extents[axis] || is_scanned_axis(tensor, axis) || !bound || !depends_only_on(bound, left, axis))
      continue;
    tensor_set_extent(block->parser->graph, tensor, axis, bound, left.items);
    learned = true;
  }
  return learned;
}

// An index that has its range from elsewhere gives it to an axis that it stands alone in.
static bool learn_from_reads(const ScanBlock *block) {
  Parser *parser = block->parser;
  FOR_EACH (use, parser->uses) {
    FOR_EACH (item, parser->declared) {
      const Declaration *index = *item;
      if (use->extent || use->subscript != index->stand_in || !index->inferred || index->inferred->free.count)
        continue;
      use->tensor->extents[use->axis] = index->inferred;
      return true;
    }
  }
  return false;
}

static bool learn_from_statements(ScanBlock *block, bool from_reads) {
  bool learned = false;
  block->open.defined = (Map){0};
  FOR_EACH (member, block->members) {
    // Inputs are listed in the order in which they are first read.
    FOR_EACH (before, block->befores) {
      if (!before->indices.items && before->outline.name < member->outline.name) survey_member(block, before);
    }
    survey_member(block, member);
    infer_ranges(block->parser);
    map_visit(block->parser->context, &block->open.defined, member->tensor);
    learned |= from_reads ? !learned && learn_from_reads(block) : learn_from_left(block, member);
  }
  return learned;
}

static bool learn_from_befores(ScanBlock *block) {
  FOR_EACH (before, block->befores) {
    survey_member(block, before);
    infer_ranges(block->parser);
    if (learn_from_left(block, before)) return true;
  }
  return false;
}

// Statements share an index by its name.
static Node *translate(const ScanBlock *block, int which, Node *bound, const Member *from, const Member *to) {
  Parser *parser = block->parser;
  Nodes leaves = bound ? bound->free : (Nodes){0};
  FOR_EACH (leaf, leaves) {
    const Declaration *old = index_named(from->indices, (*leaf)->name),
                      *new = index_named(to->indices, (*leaf)->name);
    if (!old || old->stand_in != *leaf || !new || new->stand_in->id >= time_of(block, to, which)->stand_in->id)
      fail_at(parser->context, to->outline.name,
              "the range of '%s' depends on '%s', which must therefore come before it on the left",
              block->head[which].name->text, (*leaf)->name);
    bound = substitute_one(parser->graph, bound, *leaf, new->stand_in);
  }
  return bound;
}

// The one range that the block has for an index, from the reads of all its statements. A stated bound wins.
static Node *time_bound(const ScanBlock *block, const Member *member, int which) {
  Graph *graph = block->parser->graph;
  Agreement all = {0};
  FOR_EACH (other, block->members) {
    const Declaration *time = time_of(block, other, which);
    if (time->high) return translate(block, which, time->high, other, member);
    Node *limit = translate(block, which, time->agreement.limit, other, member);
    if (limit) all.limit = all.limit ? int_extreme(graph, OP_MIN, all.limit, limit) : limit;
    FOR_EACH (axis, time->agreement.axes) {
      PUSH(graph->context, all.axes, (Axis){.extent = translate(block, which, axis->extent, other, member)});
    }
  }
  return agreed_bound(graph, &all);
}

static void settle_time(ScanBlock *block, int which) {
  Parser *parser = block->parser;
  const Token *name = block->head[which].name;
  FOR_EACH (member, block->members) {
    Node *bound = time_bound(block, member, which);
    if (!bound)
      fail_at(parser->context, name, "the scan has no range: use '%s' as a subscript, or write 'scan %s < n'",
              name->text, name->text);
    if (!member->outline.accumulates)
      tensor_set_extent(parser->graph, member->tensor, scan_axis(member->tensor, which), bound,
                        stand_ins(block, member).items);
    block->is_stated[which] |= time_of(block, member, which)->high != NULL;
    block->is_shortened[which] |= time_of(block, member, which)->agreement.limit != NULL;
  }
}

void infer_extents(ScanBlock *block) {
  block->open.is_tentative = true;
  while (learn_from_statements(block, false) || learn_from_befores(block) || learn_from_statements(block, true))
    continue;
  block->open.is_tentative = false;
  for (int which = 0; which < block->index_count; which++) settle_time(block, which);
}

static void take_range_of_target(const ScanBlock *block, const Member *addition, int which) {
  Tensor *tensor = addition->tensor;
  Declaration *time = time_of(block, addition, which);
  const Member *definition = block->members.items;
  if (time->high) return;
  while (definition->tensor != tensor) definition++;
  Node *extent = tensor_extent_at(block->parser->graph, tensor, scan_axis(tensor, which),
                                  stand_ins(block, definition).items);
  time->is_settled = true;
  time->inferred = translate(block, which, extent, definition, addition);
}

void settle_ranges(ScanBlock *block, Member *member) {
  survey_member(block, member);
  for (int which = 0; which < block->index_count && member->outline.accumulates; which++)
    take_range_of_target(block, member, which);
  infer_ranges(block->parser);
  // Axes may exceed a range that is shortened or stated. In a `before`, the index lies outside its range.
  for (int which = 0; which < block->index_count; which++) {
    Declaration *time = time_of(block, member, which);
    if (time && block->is_shortened[which]) time->agreement.limit = time->inferred;
    if (time && (block->is_stated[which] || member->is_before)) time->agreement = (Agreement){0};
  }
}
