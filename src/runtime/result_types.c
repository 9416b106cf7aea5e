#include "runtime/result_types.h"

#include "runtime/options.h"

static Dtype real_dtype_of(Context *context, DLDataType type) {
  Dtype dtype;
  if (!dtype_from_dlpack(part_type(type), &dtype) || !is_real_dtype(dtype))
    fail(context, RICCI_ERROR_ARGUMENT,
         "the type of a result must be float16, bfloat16, float32 or float64, not DLPack's {%d, %d, %d}",
         type.code, type.bits, type.lanes);
  return dtype;
}

ResultTypes take_result_types(Context *context, const Program *source, const ricci_type_options *given) {
  ricci_type_options options;
  take_options(context, &options, sizeof options, given);
  if (!options.dtype.bits && !options.output_types) return (ResultTypes){0};
  DLDataType *outputs = NEW(context, DLDataType, source->outputs.count);
  ResultTypes types = {.outputs = outputs, .needs_float64 = part_type(options.dtype).bits == 64};
  if (options.dtype.bits && is_16_bit(real_dtype_of(context, options.dtype)))
    types.operands = real_dtype_of(context, options.dtype);
  for (int i = 0; i < source->outputs.count; i++) {
    outputs[i] = options.output_types ? options.output_types[i] : options.dtype;
    types.needs_float64 |= outputs[i].bits && real_dtype_of(context, outputs[i]) == DTYPE_F64;
  }
  return types;
}

Dtype result_dtype(const ResultTypes *types, const Tensor *output, Dtype real) {
  if (output->type != TYPE_REAL) return output->dtype;
  Dtype stated;
  if (!types->outputs || !dtype_from_dlpack(part_type(types->outputs[output->output]), &stated)) return real;
  return output->is_complex && is_16_bit(stated) ? DTYPE_F32 : stated;
}
