#include "runtime/compiled.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/loader.h"
#include "runtime/reuse.h"
#include "transform/merged_axes.h"
#include "transform/rounding.h"
#include "transform/rows.h"
#include "transform/shifted_terms.h"

enum { BASE_WORKSPACE_MIB = 64 };
// What a call may take beyond a limit that the caller did not state, rather than repeat most of its work.
enum { LEAST_SPARE_MIB = 4096 };
static const double SPARE_SHARE = 1.0 / 3; // of the device's memory
// Below the least capacity a schedule would change with the total, and so compile again. It is lower only where
// the states of scans would take too much memory.
enum { LEAST_CAPACITY = 6144, LEAST_CAPACITY_OF_WIDE_STATES = 24, SPARE_STATES_MIB = 256 };

typedef struct {
  const CompileRequest *request;
  Compiled *compiled;
} Job;

void release_compiled(void *argument) {
  Compiled *compiled = argument;
  if (!compiled || --compiled->references) return;
  context_release(&compiled->context);
  free(compiled);
}

static int64_t least_capacity(const Program *program) {
  double bytes = 0;
  FOR_EACH (item, program->tensors) {
    const Tensor *tensor = *item;
    if (tensor->scan.number && tensor->rows && rows_total(tensor->rows))
      bytes += tensor_bytes(tensor) / (double)rows_total(tensor->rows);
  }
  int64_t capacity = LEAST_CAPACITY;
  while (capacity > LEAST_CAPACITY_OF_WIDE_STATES && bytes * (double)capacity > SPARE_STATES_MIB << 20)
    capacity /= 2;
  return capacity;
}

// For a capacity, the limit is that of the smallest call that it serves. Intermediates are no smaller for
// 16-bit tensors, so those count as float32.
int64_t workspace_limit(const Program *program, const ricci_plan_options *options) {
  double bytes = BASE_WORKSPACE_MIB << 20;
  FOR_EACH (item, program->tensors) {
    const Tensor *tensor = *item;
    int64_t capacity = tensor->rows ? tensor->rows->capacity : 0;
    double share = !capacity ? 1 : capacity > LEAST_CAPACITY ? 0.8 : 0;
    if (is_16_bit(tensor->dtype)) share *= 2;
    bytes += tensor->input >= 0 || tensor->output >= 0 ? 4 * share * tensor_bytes(tensor) : 0;
  }
  return (int64_t)fmin(options->workspace_limit ? (double)options->workspace_limit : bytes, 0x1p46);
}

static const Backend *backend_for(DLDevice device) {
  return device.device_type == kDLCUDA ? &cuda_backend : &cpu_backend;
}

static void make_schedule(Context *context, Compiled *compiled, const CompileRequest *request,
                          BoundProgram bound) {
  Target target =
      backend_for(request->device)->find_target(context, request->device.device_id, request->options);
  name_repeated_shifted_terms(bound);
  double spare =
      request->options->workspace_limit ? 0 : fmax(LEAST_SPARE_MIB * 0x1p20, SPARE_SHARE * target.memory_bytes);
  Schedule blank = {.program = bound.program,
                    .target = target,
                    .real = bound.real,
                    .operands = request->call->types.operands,
                    .workspace_limit = compiled->workspace_limit};
  blank.segments = segment_scans(bound, (double)blank.workspace_limit, spare);
  round_outputs_last(bound);
  compiled->sites = lower_program(bound.program);
  merge_axes(bound.program);
  blank.can_fault = compiled->sites.count > 0;
  compiled->schedule = schedule_program(blank, spare);
}

static void make_kernels(Context *context, Compiled *compiled, const CompileRequest *request) {
  const Backend *backend = backend_for(request->device);
  const Target *target = &compiled->schedule->target;
  bool only_compiles = target->is_gpu && request->options->cuda_architecture;
  compiled->module = backend->generate(compiled->schedule);
  ricci_error error;
  ricci_status status =
      load_module(backend, target, only_compiles ? -1 : request->device.device_id, &compiled->module, &error);
  if (status && (target->is_gpu || status == RICCI_ERROR_MEMORY)) fail(context, status, "%s", error.message);
  if (status)
    compiled->warning =
        format_string(context, "using the slow reference interpreter, because %s", error.message);
  else
    compiled->backend = backend;
}

// 5, 6, 7 or 8 times a power of two.
int64_t capacity_for(int64_t total, int64_t least) {
  int64_t step = 1;
  while (8 * step < total) step *= 2;
  return total ? larger(least, round_up(total, step)) : 0;
}

// Rows that have rows inside count those by their total.
static int64_t capacity_of(const Program *program, const Rows *rows) {
  FOR_EACH (inner, program->rows) {
    if ((*inner)->outer == rows) return 0;
  }
  return capacity_for(rows_total(rows), least_capacity(program));
}

static void describe_layout(Text *text, const Tensor *tensor) {
  Tensor view = packed_view(tensor);
  text_add(text, "\n%d %d %d %" PRId64, view.dtype, view.is_host_scalar, view.rows ? view.rows->number : -1,
           view.known ? view.value.integer : 0);
  for (int axis = 0; axis < view.rank; axis++)
    text_add(text, " %" PRId64 "/%" PRId64, axis == 0 && view.rows ? 0 : view.shape[axis], view.strides[axis]);
}

// All that the kernels depend on. NULL if that includes the length of a row.
static const char *signature_of(Context *context, const CompileRequest *request) {
  const Program *program = request->bound.program;
  Target target =
      backend_for(request->device)->find_target(context, request->device.device_id, request->options);
  Text text = {.context = context};
  text_add(&text, "%d %d %d %d %d %d %zu %d %d", request->device.device_type, request->device.device_id,
           target.threads, target.vector_bytes, request->options->cuda_architecture, target.deterministic,
           request->options->workspace_limit, request->bound.real, request->call->types.operands);
  if (program->widths) text_add(&text, "\n%s", program->widths);
  FOR_EACH (item, program->rows) {
    const Rows *rows = *item;
    int64_t capacity = capacity_of(program, rows);
    if (rows->is_measured) return NULL;
    text_add(&text, "\n%s %d %d %" PRId64 " %" PRId64, rows->model->name, rows->level, has_long_row(rows),
             rows->count, capacity ? -capacity : rows_total(rows));
  }
  FOR_EACH (tensor, program->tensors) {
    if ((*tensor)->input >= 0 || (*tensor)->output >= 0) describe_layout(&text, *tensor);
  }
  return text_string(&text);
}

static void schedule_for_capacity(Context *context, void *argument) {
  const Job *job = argument;
  const CompileRequest *request = job->request;
  BoundProgram bound = bind_call(
      context, program_for_call(context, request->formula, request->call->inputs, request->options->rows),
      request->call);
  FOR_EACH (rows, bound.program->rows) {
    (*rows)->capacity = capacity_of(bound.program, *rows);
  }
  job->compiled->least_capacity = least_capacity(bound.program);
  describe_reuse(context, job->compiled, request, bound.program);
  job->compiled->workspace_limit = workspace_limit(bound.program, request->options);
  make_schedule(context, job->compiled, request, bound);
}

// Without a schedule, the result notes that such calls need their exact sizes.
static void compile_for_capacity(Context *context, void *argument) {
  const Job *job = argument;
  Compiled *compiled = job->compiled;
  compiled->signature = copy_string(context, compiled->signature);
  if (context_try(context, schedule_for_capacity, argument, NULL) || !takes_any_totals(compiled->schedule) ||
      compiled->schedule->recomputed.count)
    compiled->schedule = NULL;
  else
    make_kernels(context, compiled, job->request);
}

// A slot is empty while a thread looks at it, so none needs a lock. Another thread may then compile the same.
Compiled *find_shared(Context *context, const ricci_formula *formula,
                      bool (*serves)(const Compiled *, const void *), const void *call) {
  Compiled *_Atomic *slots = ((ricci_formula *)formula)->shared;
  for (int slot = 0; slot < SHARED_COMPILATIONS; slot++) {
    Compiled *known = slots[slot] ? atomic_exchange(&slots[slot], NULL) : NULL;
    if (!known) continue;
    bool matches = serves(known, call);
    known->references += matches;
    release_compiled(atomic_exchange(&slots[slot], known));
    if (!matches) continue;
    context_own(context, release_compiled, known);
    return known;
  }
  return NULL;
}

static bool has_signature(const Compiled *compiled, const void *signature) {
  return same_string(compiled->signature, signature);
}

static const Compiled *shared_compilation(Context *context, const CompileRequest *request,
                                          const char *signature) {
  ricci_formula *formula = (ricci_formula *)request->formula;
  Compiled *compiled = find_shared(context, formula, has_signature, signature);
  if (compiled) return compiled;
  compiled = calloc(1, sizeof *compiled);
  if (!compiled) fail(context, RICCI_ERROR_MEMORY, "out of memory");
  compiled->references = 1;
  compiled->signature = signature;
  context_own(context, release_compiled, compiled);
  require_ok(context,
             context_try(&compiled->context, compile_for_capacity, &(Job){request, compiled}, context->error));
  if (compiled->warning) return compiled;
  compiled->references++;
  release_compiled(atomic_exchange(&formula->shared[formula->next_slot++ % SHARED_COMPILATIONS], compiled));
  return compiled;
}

const Compiled *compile_call(Context *context, const CompileRequest *request) {
  bool may_share = request->bound.program->rows.count && request->formula->recipe.text;
  const char *signature = may_share ? signature_of(context, request) : NULL;
  const Compiled *shared = signature ? shared_compilation(context, request, signature) : NULL;
  if (shared && shared->schedule) return shared;
  Compiled *compiled = NEW(context, Compiled, 1);
  compiled->workspace_limit = workspace_limit(request->bound.program, request->options);
  make_schedule(context, compiled, request, request->bound);
  make_kernels(context, compiled, request);
  return compiled;
}
