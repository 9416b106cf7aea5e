// The residuals of one fit and their derivatives, as columns of a table. It gives the number of rows, or -1 if
// a subscript is out of bounds. The holes are `fields`, `body` and `has_quick_form`.
typedef struct {
  $fields;
  whole end;
} Arguments;

#ifdef __CUDA_ARCH__
// The tables of a warp are interleaved, so that its threads read neighbouring elements.
#define SPACING 32
#define EXPORTED COLD_FUNCTION
#else
#define SPACING 1
#define EXPORTED
// It may write past the last row, for which a table has room.
FUNCTION void put_lanes(double *place, vreal values) {
  const vreal_shares all = {values};
  UNROLLED for (int i = 0; i < 64 / REAL_BITS; i++)((vdouble *)place)[i] =
      __builtin_convertvector(all.shares[i], vdouble);
}
#endif
#define PUT(column, value) table[((column) * stride + row) * SPACING] = (value)
#define PUT_LANES(column, values) put_lanes(table + (column) * stride + row, values)
#define PARAMETERS                                                                                             \
  const Arguments *arguments, whole fit, const double *point, whole direction, double *table, whole stride,    \
      char *scratch

COLD_FUNCTION whole evaluate_as_written(PARAMETERS) {
  const Arguments a = *arguments;
  whole row = 0, *const fault = (whole *)scratch;
  fault[0] = 0;
  $body;
  return fault[0] ? -1 : row;
}

// Plain products differ from those of the chain rule only where they give NaN, and the caller then asks again.
#if $has_quick_form
#define v_chain(x, y) ((x) * (y))
#define s_chain(x, y) ((x) * (y))
FUNCTION whole evaluate_quickly(PARAMETERS) {
  const Arguments a = *arguments;
  whole row = 0, *const fault = (whole *)scratch;
  fault[0] = 0;
  $body;
  return fault[0] ? -1 : row;
}
#else
#define evaluate_quickly evaluate_as_written
#endif

EXPORTED whole evaluate_fit(PARAMETERS, int is_exact) {
  return is_exact ? evaluate_as_written(arguments, fit, point, direction, table, stride, scratch)
                  : evaluate_quickly(arguments, fit, point, direction, table, stride, scratch);
}
