#include "backend/emit/module.h"

#include <string.h>

#include "backend/emit/bulk.h"
#include "backend/emit/prelude.h"
#include "backend/emit/special.h"

// After so much source, kernels that differ only in their constants take those as arguments, and so become one.
enum { MAX_LOOKALIKE_BYTES = 8000 };

typedef struct {
  size_t bytes;
  Map constants; // of the first
} Lookalikes;

typedef struct {
  const Schedule *schedule;
  KernelWriter write_kernel;
  NameMap numbers, lookalikes; // by their code
  Module module;
} Writer;

typedef struct {
  Launch launch;
  const char *code;
  Map constants;
} Draft;

const char *source_of_kernels(Context *context, const char *prelude, Names kernels) {
  Text code = {.context = context};
  FOR_EACH (kernel, kernels) {
    text_add(&code, "%s", *kernel);
  }
  return format_string(context, "%s%s", prelude_for(context, prelude, text_string(&code)), text_string(&code));
}

static Draft write_draft(const Writer *writer, const Kernel *kernel, const Map *compiled_constants) {
  Graph *graph = writer->schedule->program->graph;
  Emitter emitter = {.context = graph->context,
                     .graph = graph,
                     .schedule = writer->schedule,
                     .kernel = kernel,
                     .declarations = {.context = graph->context},
                     .calls_apart = has_many_calls(graph, &writer->schedule->target, kernel),
                     .gathers_apart = has_many_reads(graph, kernel),
                     .compiled_constants = compiled_constants};
  Launch launch = {.kernel = kernel, .rounds = 1};
  const char *code = writer->write_kernel(&emitter, &launch);
  launch.arguments = emitter.arguments;
  code = format_string(graph->context, "typedef struct {\n%s} K(Arguments);\n\n%s",
                       text_string(&emitter.declarations), code);
  return (Draft){launch, code, emitter.constants};
}

static Draft join_lookalikes(Context *context, Writer *writer, Draft draft) {
  // An older NVRTC takes 4 KiB of arguments.
  enum { MAX_PASSED = 256 };
  if (!is_one_function(draft.launch.kernel) || name_map_get(&writer->numbers, draft.code) ||
      draft.launch.arguments.count + (int)draft.constants.count > MAX_PASSED)
    return draft;
  const char *shape = without_constants(context, draft.code);
  Lookalikes *known = name_map_get(&writer->lookalikes, shape);
  if (!known) {
    known = NEW(context, Lookalikes, 1);
    known->constants = draft.constants;
    name_map_put(context, &writer->lookalikes, shape, known);
  }
  if (known->bytes > MAX_LOOKALIKE_BYTES) return write_draft(writer, draft.launch.kernel, &known->constants);
  known->bytes += strlen(shape);
  return draft;
}

static void add_launch(Context *context, Writer *writer, const Kernel *kernel) {
  Draft draft = join_lookalikes(context, writer, write_draft(writer, kernel, NULL));
  if (draft.launch.arguments.count > MAX_ARGUMENTS)
    fail(context, RICCI_ERROR_FORMULA,
         "a statement reads too many tensors for one kernel: split it into several");
  int *number = name_map_get(&writer->numbers, draft.code);
  if (!number) {
    number = NEW(context, int, 1);
    *number = writer->module.kernels.count;
    name_map_put(context, &writer->numbers, draft.code, number);
    PUSH(context, writer->module.kernels,
         format_string(context, "\n#undef K\n#define K(name) name##_%d\n%s", *number, draft.code));
  }
  draft.launch.number = *number;
  draft.launch.name = format_string(context, "kernel_%d", *number);
  PUSH(context, writer->module.launches, draft.launch);
}

Module write_module(const Schedule *schedule, const char *prelude, KernelWriter write_kernel) {
  Context *context = schedule->program->graph->context;
  Writer writer = {.schedule = schedule, .write_kernel = write_kernel};
  FOR_EACH (stage, schedule->stages) {
    FOR_EACH (kernel, stage->kernels) {
      add_launch(context, &writer, kernel);
    }
  }
  Module module = writer.module;
  module.prelude = format_string(
      context, "#define REAL_BITS %d\n#define BLOCK_TERMS %d\n#define OPERAND_LIMIT (real)%s\n%s%s%s",
      8 * dtype_size(schedule->real), BLOCK_TERMS, format_real(context, OPERAND_LIMIT), prelude,
      special_functions(context, !schedule->target.is_gpu), functions_apart(context, &schedule->target));
  module.source = source_of_kernels(context, module.prelude, module.kernels);
  return module;
}
