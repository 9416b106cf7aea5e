#include "backend/cuda/cublas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/driver.h"
#include "backend/cuda/libraries.h"
#include "schedule/analysis/work.h"

// The numbers and the struct are those of cublasLt.h and its includes.
enum {
  FLOAT32 = 0,
  FLOAT64 = 1,
  FLOAT16 = 2,
  BFLOAT16 = 14,
  IN_FLOAT32 = 68,
  IN_FLOAT64 = 70,
  TRANSPOSES_FIRST = 3,
  BATCH_COUNT = 5,
  BATCH_STEP = 6
};
enum {
  MOST_SCRATCH = 1,
  REDUCTIONS = 3,
  REDUCES_AS_IT_COMPUTES = 2,
  FIRST_ALIGNMENT = 5,
  FULL_ALIGNMENT = 256
};
enum { OLDEST_GENERATION = 12, NEWEST_GENERATION = 13 };
typedef struct {
  uint64_t algorithm[8];
  size_t scratch_bytes;
  int status;
  float waves;
  int reserved[4];
} Choice;

#define CUBLAS_FUNCTIONS(X)                                                                                    \
  X(Create, void **)                                                                                           \
  X(Destroy, void *)                                                                                           \
  X(MatmulDescCreate, void **, int, int)                                                                       \
  X(MatmulDescSetAttribute, void *, int, const void *, size_t)                                                 \
  X(MatmulDescDestroy, void *)                                                                                 \
  X(MatrixLayoutCreate, void **, int, uint64_t, uint64_t, int64_t)                                             \
  X(MatrixLayoutSetAttribute, void *, int, const void *, size_t)                                               \
  X(MatrixLayoutDestroy, void *)                                                                               \
  X(MatmulPreferenceCreate, void **)                                                                           \
  X(MatmulPreferenceSetAttribute, void *, int, const void *, size_t)                                           \
  X(MatmulPreferenceDestroy, void *)                                                                           \
  X(MatmulAlgoGetHeuristic, void *, void *, void *, void *, void *, void *, void *, int, Choice *, int *)      \
  X(Matmul, void *, void *, const void *, const void *, void *, const void *, void *, const void *,            \
    const void *, void *, void *, void *, const void *, void *, size_t, void *)

#define AS_FIELD(name, ...) int (*name)(__VA_ARGS__);
static struct {
  CUBLAS_FUNCTIONS(AS_FIELD)
  bool is_open;
} cublas;
static void *_Atomic handles[MAX_GPUS];

// The library's matrices are column-major, so its first factor is the right operand.
enum { FIRST, SECOND, RESULT, MATRICES };
// The arguments of a launch.
typedef struct {
  struct {
    char *start;
    int64_t type, rows, columns, column_step, batch_step, is_turned;
  } matrices[MATRICES];
  void *scratch;
  int64_t scratch_bytes, batch_count;
} Product;

static void open_library(void) {
  void *library = NULL;
  int newest = cuda_driver_generation() ? cuda_driver_generation() : NEWEST_GENERATION;
  for (int generation = newest; generation >= OLDEST_GENERATION && !library; generation--)
    library = open_cuda_library("cublasLt", generation, generation);
  cublas.is_open = true;
#define LOOK_UP(name, ...)                                                                                     \
  cublas.is_open &= library && (cublas.name = (int (*)(__VA_ARGS__))dlsym(library, "cublasLt" #name));
  CUBLAS_FUNCTIONS(LOOK_UP)
}

bool has_cublas(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  const char *chosen = getenv("RICCI_CUBLAS");
  if (chosen && strcmp(chosen, "none") == 0) return false;
  pthread_once(&once, open_library);
  return cublas.is_open;
}

static void add_address(Emitter *emitter, const Tensor *tensor) {
  PUSH(emitter->context, emitter->arguments, (Argument){.kind = ARGUMENT_TENSOR, .tensor = tensor});
}
static void add_number(Emitter *emitter, int64_t number) {
  PUSH(emitter->context, emitter->arguments,
       (Argument){.kind = ARGUMENT_KNOWN, .node = make_int(emitter->graph, number)});
}

static void add_matrix(Emitter *emitter, const Node *read, const Node *row, const Node *column) {
  Graph *graph = emitter->graph;
  Nodes batch = emitter->kernel->indices;
  Dtype dtype = read->tensor->dtype;
  bool is_turned = step_along(graph, read, row) != 1;
  add_address(emitter, read->tensor);
  add_number(emitter, dtype == DTYPE_F64   ? FLOAT64
                      : dtype == DTYPE_F32 ? FLOAT32
                      : dtype == DTYPE_F16 ? FLOAT16
                                           : BFLOAT16);
  add_number(emitter, known_size(is_turned ? column : row));
  add_number(emitter, known_size(is_turned ? row : column));
  add_number(emitter, step_along(graph, read, is_turned ? row : column));
  add_number(emitter, batch.count ? step_along(graph, read, batch.items[0]) : 0);
  add_number(emitter, is_turned);
}

const char *write_library_call(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  const PairTile *pair = &kernel->pair;
  const Statement *store = kernel->stores.items;
  add_matrix(emitter, pair->operands[RIGHT].values.items[0], pair->column, pair->depth);
  add_matrix(emitter, pair->operands[LEFT].values.items[0], pair->depth, pair->row);
  add_matrix(emitter, load_at(emitter->graph, store->tensor, store->subscripts), pair->column, pair->row);
  add_address(emitter, kernel->library_scratch);
  add_number(emitter, (int64_t)tensor_bytes(kernel->library_scratch));
  add_number(emitter, (int64_t)indices_size(emitter->graph, kernel->indices));
  launch->tasks = launch->block_size = 1;
  return "// This one is a call of cuBLASLt.\n";
}

void *open_cublas_on(Context *context, int device) {
  if (handles[device]) return handles[device];
  void *handle = NULL, *none = NULL;
  require_ok(context, cuda_enter(device, context->error));
  int status = cublas.Create(&handle);
  if (!status && !atomic_compare_exchange_strong(&handles[device], &none, handle)) cublas.Destroy(handle);
  cuda_leave();
  if (status)
    fail(context, RICCI_ERROR_DEVICE, "cuBLASLt could not start, perhaps for want of memory: its status is %d",
         status);
  return handles[device];
}

typedef struct {
  void *operation, *layouts[MATRICES], *preference;
} Descriptions;

#define THEN(function, ...) status = status ? status : cublas.function(__VA_ARGS__)
#define SET(function, owner, attribute, type, value)                                                           \
  THEN(function, owner, attribute, &(type){(type)(value)}, sizeof(type))

static bool is_wide(const Product *product) { return product->matrices[RESULT].type == FLOAT64; }

static int describe(const Product *product, Descriptions *own) {
  int status = cublas.MatmulDescCreate(&own->operation, is_wide(product) ? IN_FLOAT64 : IN_FLOAT32,
                                       is_wide(product) ? FLOAT64 : FLOAT32);
  THEN(MatmulPreferenceCreate, &own->preference);
  SET(MatmulPreferenceSetAttribute, own->preference, MOST_SCRATCH, uint64_t, product->scratch_bytes);
  SET(MatmulPreferenceSetAttribute, own->preference, REDUCTIONS, uint32_t, REDUCES_AS_IT_COMPUTES);
  for (int n = 0; n < MATRICES; n++) {
    THEN(MatrixLayoutCreate, &own->layouts[n], (int)product->matrices[n].type,
         (uint64_t)product->matrices[n].rows, (uint64_t)product->matrices[n].columns,
         product->matrices[n].column_step);
    SET(MatrixLayoutSetAttribute, own->layouts[n], BATCH_COUNT, int32_t, product->batch_count);
    SET(MatrixLayoutSetAttribute, own->layouts[n], BATCH_STEP, int64_t, product->matrices[n].batch_step);
    if (n != RESULT)
      SET(MatmulDescSetAttribute, own->operation, TRANSPOSES_FIRST + n, int32_t,
          product->matrices[n].is_turned);
  }
  // The result is given twice: as what is added to, and as what is written.
  for (int n = 0; n <= MATRICES; n++) {
    uintptr_t address = (uintptr_t)product->matrices[smaller(n, RESULT)].start | FULL_ALIGNMENT;
    SET(MatmulPreferenceSetAttribute, own->preference, FIRST_ALIGNMENT + n, uint32_t, address & -address);
  }
  return status;
}

ricci_status launch_library_call(const Launch *launch, const void *arguments, const LaunchSite *site,
                                 ricci_error *error) {
  Product product;
  memcpy(&product, arguments, sizeof product);
  // A caller's workspace may be aligned to less than the library asks.
  size_t skipped = -(uintptr_t)product.scratch % FULL_ALIGNMENT;
  product.scratch_bytes -= FULL_ALIGNMENT;
  ricci_status entered = cuda_enter(site->device, error);
  if (entered) return entered;
  Descriptions own = {0};
  Choice choice;
  void **layouts = own.layouts, *result = product.matrices[RESULT].start;
  const void *one = is_wide(&product) ? (const void *)&(double){1} : &(float){1};
  const double zero = 0; // in either type
  int status = describe(&product, &own), found = 0;
  THEN(MatmulAlgoGetHeuristic, launch->entry, own.operation, layouts[FIRST], layouts[SECOND], layouts[RESULT],
       layouts[RESULT], own.preference, 1, &choice, &found);
  THEN(Matmul, launch->entry, own.operation, one, product.matrices[FIRST].start, layouts[FIRST],
       product.matrices[SECOND].start, layouts[SECOND], &zero, result, layouts[RESULT], result, layouts[RESULT],
       found ? choice.algorithm : NULL, (char *)product.scratch + skipped, (size_t)product.scratch_bytes,
       site->stream);
  for (int n = 0; n < MATRICES; n++)
    if (layouts[n]) cublas.MatrixLayoutDestroy(layouts[n]);
  if (own.preference) cublas.MatmulPreferenceDestroy(own.preference);
  if (own.operation) cublas.MatmulDescDestroy(own.operation);
  cuda_leave();
  return status ? report(error, RICCI_ERROR_DEVICE,
                         "cuBLASLt could not multiply: its status is %d. RICCI_CUBLAS=none does without it",
                         status)
                : RICCI_OK;
}
