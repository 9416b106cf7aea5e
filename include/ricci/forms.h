/* The types and shapes of a formula's results before any sizes are known, for compilers that trace a call. */
#ifndef RICCI_FORMS_H
#define RICCI_FORMS_H

#include "ricci.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A tensor without its sizes. */
typedef struct {
  DLDataType dtype;
  int rank;   /* its subscripts in the formula */
  int levels; /* how many axes after the first are ragged */
  /* Only for results. */
  int rows_of;                 /* the input whose rows it has, or -1 */
  int extents[RICCI_MAX_RANK]; /* for each axis the number of a term, or -1 if it is ragged */
} ricci_form;

/* One step in working out an extent. One that comes out negative counts as 0. */
typedef struct {
  /* "number"; "size" of the input and the axis in `operands`; the "value" of the scalar input in `operands`;
   * "unknown", as for an element of a tensor; or a function or operator of the notation, on earlier terms. */
  const char *operation;
  int operand_count, operands[3];
  double number;
} ricci_term;

typedef struct {
  const ricci_form *outputs;
  const ricci_term *terms;
  int term_count;
} ricci_forms;

/* `inputs` has a form for each input, and `types` may be NULL. Inputs of rank 0 count as host scalars.
 * Whether the extents agree is left to the plan. */
RICCI_API ricci_status ricci_forms_create(const ricci_formula *formula, const ricci_form *inputs,
                                          const ricci_type_options *types, ricci_forms **forms,
                                          ricci_error *error);
RICCI_API void ricci_forms_destroy(ricci_forms *forms);

#ifdef __cplusplus
}
#endif
#endif
