// A plan in words.
#include <inttypes.h>

#include "runtime/devices.h"
#include "runtime/plan.h"

typedef struct {
  const ricci_plan *plan;
  char **text;
} Request;

static void describe_indices(Text *text, Nodes indices) {
  FOR_EACH (index, indices) {
    text_add(text, "%s%s", index == indices.items ? "" : ", ", (*index)->name);
    if ((*index)->high->known) text_add(text, " < %" PRId64, (*index)->high->value.integer);
  }
}

static void describe_tile(Text *text, const PairTile *pair, bool is_gpu) {
  if (pair->bilinear && is_gpu)
    text_add(text, "pair tile on tensor cores over ");
  else
    text_add(text, "%spair tile of %d x %d over ", pair->bilinear ? "bilinear " : "", pair->tile_rows,
             pair->tile_columns);
  describe_indices(text, (Nodes){(Node *[]){pair->row, pair->column}, 2, 2});
  text_add(text, ", reducing %s", pair->depth->name);
}

static void describe_sweep(Text *text, const char *name, const Kernel *kernel) {
  const Sweep *sweep = &kernel->sweep;
  text_add(text, "%s over ", name);
  describe_indices(text, (Nodes){(Node *[]){sweep->row, sweep->column, sweep->lanes.column},
                                 2 + (sweep->wide.count > 0), 3});
  if (kernel->pair.reducer) text_add(text, ", with an inner reducer over %s", kernel->pair.depth->name);
}

static void describe_recurrence(Text *text, const Recurrence *recurrence, bool is_gpu) {
  int products = 0;
  FOR_EACH (phase, recurrence->phases) {
    products += (*phase)->product != NULL;
  }
  text_add(text, "persistent %sscan of %" PRId64 " chain%s", recurrence->is_reverse ? "reverse " : "",
           recurrence->chains, recurrence->chains == 1 ? "" : "s");
  if (!products) return;
  text_add(text, " with %d product%s, weights %s", products, products == 1 ? "" : "s",
           !is_gpu                       ? "packed"
           : recurrence->streams_weights ? "streamed"
                                         : "in registers");
  if (recurrence->cluster > 1) text_add(text, " across %d blocks", recurrence->cluster);
}

// NULL for tiles and scans, which are described in more words.
static const char *strategy_name(const Kernel *kernel) {
  switch (kernel->kind) {
  case KERNEL_MAP:
    return kernel->scatter.shared_copies ? "scatter into shared memory" : kernel->collides ? "scatter" : "map";
  case KERNEL_REDUCE: return "reduction";
  case KERNEL_ROWS:
    return kernel->part ? "one pass over each row, which also adds up the columns"
                        : "maps and reducers in one pass over each row";
  case KERNEL_PREFIX: return "running results";
  case KERNEL_CELLS:
    return kernel->cell_starts ? "pairs within a cutoff, found through cells" : "counting sort";
  case KERNEL_TREE: return "sorting points into a tree";
  case KERNEL_NEAREST: return "nearest points, found through a tree";
  case KERNEL_PANELS: return "copy of an operand for tensor cores";
  case KERNEL_DISTANCES:
    return "distances from lengths and directions on tensor cores, for blocks without tight clusters";
  case KERNEL_LIBRARY: return "matrix product by cuBLASLt";
  case KERNEL_NESTED: return "nested products on tensor cores";
  case KERNEL_SELECT:
    return !kernel->selection.sorts_all ? "selection"
           : kernel->selection.pass.run ? "merging sorted runs"
                                        : "sort";
  case KERNEL_TWO_SIDED: return "two-sided sweep";
  case KERNEL_STRIPS: return "nested products in strips";
  case KERNEL_TENSOR_CENTRE: return "centres for a sweep";
  case KERNEL_TENSOR_PACK: return "packing for a sweep";
  case KERNEL_TENSOR_REDUCE: return "sweep on tensor cores";
  case KERNEL_PAIR:
  case KERNEL_PRODUCT:
  case KERNEL_SCAN: break;
  }
  return NULL;
}

static void describe_schedule(Text *text, const Kernel *kernel, bool is_gpu) {
  const char *name = strategy_name(kernel);
  if (kernel->kind == KERNEL_SCAN) {
    FOR_EACH (recurrence, kernel->recurrences) {
      if (recurrence != kernel->recurrences.items) text_add(text, ", beside a ");
      describe_recurrence(text, *recurrence, is_gpu);
    }
  } else if (kernel->kind == KERNEL_STRIPS) {
    text_add(text, "%s over ", name);
    describe_indices(text, (Nodes){(Node *[]){kernel->strips.row, kernel->strips.column}, 2, 2});
  } else if (has_sweep(kernel)) {
    describe_sweep(text, name, kernel);
  } else if (!name || (kernel->kind == KERNEL_SELECT && kernel->pair.reducer)) {
    if (name) text_add(text, "%s from a ", name);
    describe_tile(text, &kernel->pair, is_gpu);
  } else if (kernel->rows_at_once > 1) {
    text_add(text, "pair reduce, %d rows at once", kernel->rows_at_once);
  } else {
    text_add(text, "%s", name);
  }
  if (kernel->indices.count) text_add(text, ", for ");
  describe_indices(text, kernel->indices);
}

static void describe_launch(Text *text, const Launch *launch) {
  Names targets = {0};
  FOR_EACH (store, launch->kernel->stores) {
    if (!store->tensor->is_local && names_find(&targets, store->tensor->name) < 0)
      PUSH(text->context, targets, store->tensor->name);
  }
  text_add(text, "  %s -> %s: ", launch->name, names_join(text->context, &targets));
  describe_schedule(text, launch->kernel, launch->block_size > 0);
  text_add(text, "; ");
  if (launch->rounds > 1) text_add(text, "%d rounds of ", launch->rounds);
  text_add(text, "%" PRId64 " %s%s", launch->tasks, launch->block_size ? "block" : "task",
           launch->tasks == 1 ? "" : "s");
  if (launch->kernel->followers) text_add(text, ", in a relay with the next %d", launch->kernel->followers);
  if (launch->kernel->turn.queue) text_add(text, ", on side stream %d", launch->kernel->turn.queue);
  text_add(text, "\n");
  if (launch->kernel->work >= 1) text_add(text, "    about %.2g operations\n", launch->kernel->work);
  FOR_EACH (reason, launch->kernel->declined) {
    text_add(text, "    not by %s\n", *reason);
  }
}

static void describe_kernels(Text *text, const ricci_plan *plan) {
  Context *context = text->context;
  const Schedule *schedule = plan->schedule;
  text_add(text, "workspace: %zu bytes (%s), of at most %s\n", schedule->workspace_bytes,
           format_bytes(context, (double)schedule->workspace_bytes),
           format_bytes(context, (double)schedule->workspace_limit));
  if (schedule->workspace_limit > plan->workspace_limit)
    text_add(text, "that limit was raised from %s, in which most of the work would be repeated\n",
             format_bytes(context, (double)plan->workspace_limit));
  if (schedule->state_bytes > 0)
    text_add(text, "states of scans, which add to that limit: %s\n",
             format_bytes(context, schedule->state_bytes));
  text_add(text, "recomputed to save memory: %s\n",
           schedule->recomputed.count ? names_join(context, &schedule->recomputed) : "nothing");
  const Launch *launch = plan->module.launches.items;
  FOR_EACH (stage, schedule->stages) {
    if (stage->counter)
      text_add(text, "in each of %" PRId64 " %s, ", schedule->segments.count,
               schedule->program->scan_count ? "segments" : "portions");
    if (stage->is_scan)
      text_add(text, "kernels, for each of %" PRId64 " steps:\n", stage->extent);
    else if (stage->start)
      text_add(text, "kernels, in %" PRId64 " slabs of %" PRId64 ":\n", divide_up(stage->extent, stage->slab),
               stage->slab);
    else
      text_add(text, "kernels:\n");
    for (int i = 0; i < stage->kernels.count; i++) describe_launch(text, launch++);
  }
  text_add(text, "\nsource:\n%s", plan->module.source);
}

static void explain(Context *context, void *argument) {
  const Request *request = argument;
  const ricci_plan *plan = request->plan;
  Text text = {.context = context};
  text_add(&text, "device: %s%s\n", device_name(context, plan->device),
           plan->backend ? "" : ", by the reference interpreter, which stores every tensor");
  if (plan->warning) text_add(&text, "warning: %s\n", plan->warning);
  FOR_EACH (item, plan->results) {
    const Tensor *output = *item;
    text_add(&text, "output %s: %s%s %s\n", output->name, output->rows ? "ragged, packed as " : "",
             format_shape(context, output->shape, output->rank), dtype_name(output->dtype));
  }
  if (plan->backend) describe_kernels(&text, plan);
  *request->text = export_string(context, text_string(&text));
}

ricci_status ricci_plan_explain(const ricci_plan *plan, char **text, ricci_error *error) {
  return run_job(explain, &(Request){plan, text}, error);
}
