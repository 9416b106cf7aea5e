#include "backend/emit/module.h"

#include "backend/emit/prelude.h"

const char *source_of_kernels(Context *context, const char *prelude, Names kernels) {
  Text code = {.context = context};
  FOR_EACH (kernel, kernels) {
    text_add(&code, "%s", *kernel);
  }
  return format_string(context, "%s%s", prelude_for(context, prelude, text_string(&code)), text_string(&code));
}

Module write_module(const Schedule *schedule, const char *prelude, KernelWriter write_kernel) {
  Graph *graph = schedule->program->graph;
  Context *context = graph->context;
  Module module = {0};
  NameMap numbers = {0};
  module.prelude =
      format_string(context, "#define REAL_BITS %d\n#define BLOCK_TERMS %d\n#define OPERAND_LIMIT (real)%s\n%s",
                    8 * dtype_size(schedule->real), BLOCK_TERMS, format_real(context, OPERAND_LIMIT), prelude);
  FOR_EACH (stage, schedule->stages) {
    FOR_EACH (kernel, stage->kernels) {
      Emitter emitter = {.context = context,
                         .graph = graph,
                         .schedule = schedule,
                         .kernel = kernel,
                         .declarations = {.context = context}};
      Launch launch = {.kernel = kernel, .rounds = 1};
      const char *code = write_kernel(&emitter, &launch);
      if (emitter.arguments.count > MAX_ARGUMENTS)
        fail(context, RICCI_ERROR_FORMULA,
             "a statement reads too many tensors for one kernel: split it into several");
      code = format_string(context, "typedef struct {\n%s} K(Arguments);\n\n%s",
                           text_string(&emitter.declarations), code);
      int *number = name_map_get(&numbers, code);
      if (!number) {
        number = NEW(context, int, 1);
        *number = module.kernels.count;
        name_map_put(context, &numbers, code, number);
        PUSH(context, module.kernels,
             format_string(context, "\n#undef K\n#define K(name) name##_%d\n%s", *number, code));
      }
      launch.number = *number;
      launch.name = format_string(context, "kernel_%d", *number);
      launch.arguments = emitter.arguments;
      PUSH(context, module.launches, launch);
    }
  }
  module.source = source_of_kernels(context, module.prelude, module.kernels);
  return module;
}
