/* Ricci compiles formulas in index notation to fused CPU and GPU kernels.
 *
 * Parse a formula, plan it for shapes, types and a device, then run the plan. Formulas and plans are immutable,
 * so any number of threads may share them. */
#ifndef RICCI_RICCI_H
#define RICCI_RICCI_H

#include <stdbool.h>
#include <stddef.h>

#include "dltensor.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RICCI_API __attribute__((visibility("default")))
#define RICCI_MAX_RANK 16

/* ---- Errors ---- */

typedef enum {
  RICCI_OK = 0,
  RICCI_ERROR_FORMULA = 1,  /* the text is not a formula, or is past a limit */
  RICCI_ERROR_ARGUMENT = 2, /* tensors or options do not fit the formula */
  RICCI_ERROR_BOUNDS = 3,   /* a subscript is outside its axis */
  RICCI_ERROR_MEMORY = 4,
  RICCI_ERROR_DEVICE = 5, /* no such device, or its compiler or driver failed */
  RICCI_ERROR_FILE = 6,
  RICCI_ERROR_CALLBACK = 7, /* a function of the caller failed */
  RICCI_ERROR_RANKS = 8,    /* one of the ranks failed, or they differ; all of them get this */
  RICCI_ERROR_CANCELLED = 9 /* see ricci_set_cancel_check */
} ricci_status;

/* Owned by the caller and written only on failure. Every function accepts NULL in its place. */
typedef struct {
  ricci_status status;
  char message[1020];
} ricci_error;

RICCI_API const char *ricci_version(void);

/* Frees a string that a function of this library returned through a `char **`. */
RICCI_API void ricci_text_destroy(char *text);

/* ---- Cancelling ---- */

typedef struct {
  bool (*is_cancelled)(void *state); /* NULL for no check */
  void *state;
} ricci_cancel_check;

/* Sets the check for the later calls of this thread, and returns the one it had. Work on the CPU asks it about
 * every 50 ms, always on this thread. On true the call returns RICCI_ERROR_CANCELLED. Its outputs then mean
 * nothing, but its plan or model serves again. */
RICCI_API ricci_cancel_check ricci_set_cancel_check(ricci_cancel_check check);

/* ---- Threads ---- */

/* Whether the later calls of this thread run on the program's OpenMP threads, where it has enough, in place of
 * the library's own. Returns the earlier choice, which is false at first. No result depends on it. */
RICCI_API bool ricci_use_openmp_threads(bool uses);

/* ---- Formulas ---- */

typedef struct ricci_formula ricci_formula;

/* In every options struct, `size` is its sizeof and zero is the default of each other field. */
typedef struct {
  size_t size;
  const char *const *outputs; /* default: the defined names that nothing reads */
  int output_count;
  int base; /* what indices count from: 0 or 1 */
} ricci_formula_options;

RICCI_API ricci_status ricci_formula_create(const char *text, const ricci_formula_options *options,
                                            ricci_formula **formula, ricci_error *error);
RICCI_API void ricci_formula_destroy(ricci_formula *formula);

RICCI_API int ricci_formula_input_count(const ricci_formula *formula);
RICCI_API int ricci_formula_output_count(const ricci_formula *formula);
/* Names live as long as the formula; NULL for a position past the end. */
RICCI_API const char *ricci_formula_input_name(const ricci_formula *formula, int position);
RICCI_API const char *ricci_formula_output_name(const ricci_formula *formula, int position);
/* The error for an unknown name lists the inputs, and suggests one that is spelled like it. */
RICCI_API ricci_status ricci_formula_find_input(const ricci_formula *formula, const char *name, int *position,
                                                ricci_error *error);

/* The number of subscripts; -1 for an input that is only asked for its size. */
RICCI_API int ricci_formula_input_rank(const ricci_formula *formula, int position);
RICCI_API int ricci_formula_output_rank(const ricci_formula *formula, int position);
/* False for an output that is an integer whatever the inputs are. Derivatives leave those out. */
RICCI_API bool ricci_formula_output_has_derivative(const ricci_formula *formula, int position);

/* Text that parses back to the same formula, under the same base. */
RICCI_API ricci_status ricci_formula_text(const ricci_formula *formula, char **text, ricci_error *error);

typedef enum {
  /* Adds an input grad_y for each output y. The outputs are grad_x for each named x. */
  RICCI_VJP = 0,
  /* Adds an input dot_x for each named x. The outputs are dot_y for each output y. */
  RICCI_JVP = 1,
  /* The VJP of a formula with one scalar output, with no added input. */
  RICCI_GRAD = 2,
  /* The VJP for automatic differentiation: after the grad_y, each output y that saves work is an input too. */
  RICCI_BACKWARD = 3
} ricci_derivative;

/* Differentiates with respect to the named inputs. The result keeps the inputs of `formula`, in their order. */
RICCI_API ricci_status ricci_formula_derive(const ricci_formula *formula, ricci_derivative kind,
                                            const char *const *names, int name_count,
                                            ricci_formula **derivative, ricci_error *error);

/* All outputs of `formula` and then, from the same pass, the gradient of the scalar output `of` by each named
 * input. With one output, `of` may be NULL. Blocks of parameters as the last outputs give a flat gradient. */
RICCI_API ricci_status ricci_formula_value_and_grad(const ricci_formula *formula, const char *of,
                                                    const char *const *names, int name_count,
                                                    ricci_formula **both, ricci_error *error);

/* Reverse mode in two calls. `forward` has the inputs and outputs of `formula`, and further outputs that are
 * worth keeping: statistics of rows, such as a logsumexp, the states of scans, and long sums, which are empty
 * at sizes where they do not pay. `backward` has the inputs and outputs of the VJP. Its further inputs are
 * outputs of `forward`, by name, which must not have been rounded to 16 bits. For derivatives of a higher
 * order, differentiate the VJP. */
RICCI_API ricci_status ricci_formula_passes(const ricci_formula *formula, const char *const *names,
                                            int name_count, ricci_formula **forward, ricci_formula **backward,
                                            ricci_error *error);

/* The formula for many samples at once. The named inputs and all outputs gain a first axis over the samples,
 * and the other inputs are shared. In a ragged tensor that axis follows the ragged ones, so the samples share
 * their rows: x[s,t,f] is passed as [total, samples, f]. A result whose lengths come from a named input has the
 * samples as its first level of rows. */
RICCI_API ricci_status ricci_formula_batch(const ricci_formula *formula, const char *const *names,
                                           int name_count, ricci_formula **batched, ricci_error *error);

/* ---- The library of formulas ---- */

RICCI_API int ricci_library_count(void);
RICCI_API const char *ricci_library_name(int position);
/* NULL if there is no formula of that name. */
RICCI_API const char *ricci_library_text(const char *name);

/* ---- Plans ---- */

typedef struct ricci_plan ricci_plan;
typedef struct ricci_rows ricci_rows; /* see rows.h */

typedef enum { RICCI_BACKEND_COMPILED = 0, RICCI_BACKEND_REFERENCE = 1 } ricci_backend;

typedef struct {
  size_t size;
  DLDevice device;        /* default: where the inputs are */
  ricci_backend backend;  /* the reference interpreter runs on the CPU */
  int threads;            /* default: RICCI_THREADS, or every processor this process may use */
  bool deterministic;     /* the same bits on every run, even where that is slower */
  size_t workspace_limit; /* default: 64 MiB plus 4 times the inputs and outputs, or more if far quicker */
  int cuda_architecture;  /* such as 90: compile for that GPU without one, to explain the plan but not run it */
  /* For each input its innermost rows, or NULL if it is dense. A ragged x[s,t,f] is passed, here and in runs,
   * as its packed values [total, f]. The plan shares the rows and is for those alone. */
  const ricci_rows *const *rows;
  bool column_major; /* with NULL `outputs`, dense results have their first axis fastest */
} ricci_plan_options;

/* `inputs` has one tensor for each input of the formula. Those of rank 0 on the CPU are host scalars, which any
 * device accepts; only their data is read here. `outputs` may be NULL, for row-major results. */
RICCI_API ricci_status ricci_plan_create(const ricci_formula *formula, const DLTensor *inputs,
                                         const DLTensor *outputs, const ricci_plan_options *options,
                                         ricci_plan **plan, ricci_error *error);

/* Inputs of float16 and bfloat16 are read in place, and count as float32. These options choose how real results
 * are stored: as float16, bfloat16, float32 or float64. Each is rounded once, to nearest even. Arithmetic and
 * sums stay float32, or are float64 if an input or a result is. */
typedef struct {
  size_t size;
  /* Default: the type that the call computes in. With 16 bits, operands of products may be rounded to it too.
   */
  DLDataType dtype;
  /* One for each output, in place of `dtype`, such as the inputs' types for gradients. Zero is the default. */
  const DLDataType *output_types;
} ricci_type_options;

RICCI_API ricci_status ricci_plan_create_typed(const ricci_formula *formula, const DLTensor *inputs,
                                               const DLTensor *outputs, const ricci_plan_options *options,
                                               const ricci_type_options *types, ricci_plan **plan,
                                               ricci_error *error);
RICCI_API void ricci_plan_destroy(ricci_plan *plan);

/* The device, type, shape and strides of each output, with no data. They live as long as the plan. */
RICCI_API const DLTensor *ricci_plan_outputs(const ricci_plan *plan);
/* The rows of a ragged output, whose tensor is then its packed values; otherwise NULL. Where the lengths are an
 * input's, these are its very rows. They live as long as the plan, unless they are shared. */
RICCI_API const ricci_rows *ricci_plan_output_rows(const ricci_plan *plan, int position);
/* Whether lengths came from the elements of an input, as in `where t < len[s]`. The plan is then for those
 * values alone. On a GPU it read them after all earlier work there had ended. */
RICCI_API bool ricci_plan_reads_lengths(const ricci_plan *plan);
RICCI_API DLDevice ricci_plan_device(const ricci_plan *plan);
RICCI_API size_t ricci_plan_workspace_size(const ricci_plan *plan);
/* Why the plan is slower than was asked for, such as a missing C compiler; otherwise NULL. */
RICCI_API const char *ricci_plan_warning(const ricci_plan *plan);
/* Kernels, schedules, workspace and generated source, for people to read. */
RICCI_API ricci_status ricci_plan_explain(const ricci_plan *plan, char **text, ricci_error *error);

/* Whether the plan was made for tensors like these. NULL `outputs` stands for the plan's own layouts. */
RICCI_API bool ricci_plan_accepts(const ricci_plan *plan, const DLTensor *inputs, const DLTensor *outputs);

/* Allocates nothing and never waits for a GPU. `workspace` is memory on the plan's device, aligned to 16 bytes,
 * that no other run uses at the same time. `stream` is a CUstream; the CPU ignores it. */
RICCI_API ricci_status ricci_plan_run(const ricci_plan *plan, const DLTensor *inputs, const DLTensor *outputs,
                                      void *workspace, void *stream, ricci_error *error);

/* Waits for the stream, then reports a subscript that the run with this workspace found out of bounds. */
RICCI_API ricci_status ricci_plan_wait(const ricci_plan *plan, const void *workspace, void *stream,
                                       ricci_error *error);
/* Whether a run can find a subscript out of bounds that only ricci_plan_wait reports. */
RICCI_API bool ricci_plan_needs_wait(const ricci_plan *plan);

/* ---- Devices and their memory ---- */

/* One line for each device, and the reason if there is no GPU. */
RICCI_API ricci_status ricci_devices_describe(char **text, ricci_error *error);
RICCI_API int ricci_cuda_device_count(void);

/* Aligned to 64 bytes. Large CPU blocks are on huge pages where the system allows. */
RICCI_API ricci_status ricci_memory_create(DLDevice device, size_t bytes, void **memory, ricci_error *error);
/* Work that a GPU has been given, on any stream, may still use the memory. */
RICCI_API void ricci_memory_destroy(DLDevice device, void *memory);
/* Returns when the copy, which is ordered on `stream`, has ended. */
RICCI_API ricci_status ricci_memory_copy(DLDevice to_device, void *to, DLDevice from_device, const void *from,
                                         size_t bytes, void *stream, ricci_error *error);

/* Runs a plan on tensors that are in CPU memory, whatever its device: allocates, copies both ways and waits. */
RICCI_API ricci_status ricci_plan_run_from_host(const ricci_plan *plan, const DLTensor *inputs,
                                                const DLTensor *outputs, ricci_error *error);

/* ---- The kernel cache ---- */

/* The folder, the number of kernels and their size. */
RICCI_API ricci_status ricci_cache_describe(char **text, ricci_error *error);
RICCI_API ricci_status ricci_cache_clear(ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
