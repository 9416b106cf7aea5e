#include "backend/emit/module.h"

Module write_module(const Schedule *schedule, const char *prelude, KernelWriter write_kernel) {
  Graph *graph = schedule->program->graph;
  Context *context = graph->context;
  Module module = {0};
  Text source = {.context = context};
  Names written = {0};
  text_add(&source, "#define REAL_BITS %d\n#define BLOCK_TERMS %d\n#define OPERAND_LIMIT (real)%s\n%s",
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
      int number = names_find(&written, code);
      if (number < 0) {
        number = written.count;
        PUSH(context, written, code);
        text_add(&source, "\n#undef K\n#define K(name) name##_%d\n%s", number, code);
      }
      launch.name = format_string(context, "kernel_%d", number);
      launch.arguments = emitter.arguments;
      PUSH(context, module.launches, launch);
    }
  }
  module.source = text_string(&source);
  return module;
}
