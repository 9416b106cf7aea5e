#include "solve/cusolver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "backend/cuda/libraries.h"

// The numbers are those of cublas_api.h.
enum { LOWER = 0, UPPER = 1, PLAIN = 0, TRANSPOSED = 1, LEFT_SIDE = 0, NON_UNIT = 0, OLDEST_GENERATION = 12 };

#define CUBLAS_FUNCTIONS(X)                                                                                    \
  X(cublasCreate_v2, void **)                                                                                  \
  X(cublasDestroy_v2, void *)                                                                                  \
  X(cublasSetStream_v2, void *, void *)                                                                        \
  X(cublasDsyrk_v2, void *, int, int, int, int, const double *, const double *, int, const double *, double *, \
    int)                                                                                                       \
  X(cublasDtrsv_v2, void *, int, int, int, int, const double *, int, double *, int)

#define CUSOLVER_FUNCTIONS(X)                                                                                  \
  X(cusolverDnCreate, void **)                                                                                 \
  X(cusolverDnDestroy, void *)                                                                                 \
  X(cusolverDnSetStream, void *, void *)                                                                       \
  X(cusolverDnDpotrf_bufferSize, void *, int, int, double *, int, int *)                                       \
  X(cusolverDnDpotrf, void *, int, int, double *, int, double *, int, int *)                                   \
  X(cusolverDnDgeqrf_bufferSize, void *, int, int, double *, int, int *)                                       \
  X(cusolverDnDgeqrf, void *, int, int, double *, int, double *, double *, int, int *)                         \
  X(cusolverDnDormqr_bufferSize, void *, int, int, int, int, int, const double *, int, const double *,         \
    const double *, int, int *)                                                                                \
  X(cusolverDnDormqr, void *, int, int, int, int, int, const double *, int, const double *, double *, int,     \
    double *, int, int *)

#define AS_FIELD(name, ...) int (*name)(__VA_ARGS__);
static struct {
  CUBLAS_FUNCTIONS(AS_FIELD)
  CUSOLVER_FUNCTIONS(AS_FIELD)
  bool is_open;
} cuda;

// Making handles takes longer than a small fit, so a machine leaves its own for the next.
struct Handles {
  void *blas, *solver;
  int device;
};
static struct Handles *_Atomic spare_handles[MAX_GPUS];

// The version in cuSOLVER's file name is one behind that of CUDA.
static void open_libraries(void) {
  const char *chosen = getenv("RICCI_CUSOLVER");
  for (int generation = cuda_driver_generation(); generation >= OLDEST_GENERATION && !cuda.is_open;
       generation--) {
    void *blas = open_cuda_library("cublas", generation, generation), *library = blas;
    if (!blas) continue;
    cuda.is_open = true;
#define LOOK_UP(name, ...) cuda.is_open &= library && (cuda.name = (int (*)(__VA_ARGS__))dlsym(library, #name));
    CUBLAS_FUNCTIONS(LOOK_UP)
    library = chosen && *chosen ? dlopen(chosen, RTLD_NOW | RTLD_LOCAL)
                                : open_cuda_library("cusolver", generation - 1, generation);
    CUSOLVER_FUNCTIONS(LOOK_UP)
  }
}

bool has_cusolver(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_libraries);
  return cuda.is_open;
}

static void leave_handles(void *own) {
  struct Handles *handles = atomic_exchange(&spare_handles[((struct Handles *)own)->device], own);
  if (handles && !cuda_enter(handles->device, NULL)) {
    if (handles->blas) cuda.cublasDestroy_v2(handles->blas);
    if (handles->solver) cuda.cusolverDnDestroy(handles->solver);
    cuda_leave();
  }
  free(handles);
}

static void leave(Machine *machine, int status, const char *action) {
  cuda_leave();
  if (status)
    fail(machine->context, RICCI_ERROR_DEVICE,
         "cuBLAS or cuSOLVER could not %s, perhaps for want of memory: its status is %d", action, status);
}

// What a failed call leaves in its argument is no handle.
static int create_once(int (*create)(void **), void **handle) {
  int status = *handle ? 0 : create(handle);
  if (status) *handle = NULL;
  return status;
}

static const struct Handles *enter(Machine *machine) {
  int device = machine->device.device_id;
  if (!machine->handles) {
    struct Handles *handles = atomic_exchange(&spare_handles[device], NULL);
    if (!handles) handles = calloc(1, sizeof *handles);
    if (!handles) fail(machine->context, RICCI_ERROR_MEMORY, "out of memory");
    handles->device = device;
    context_own(machine->context, leave_handles, handles);
    machine->handles = handles;
  }
  struct Handles *handles = machine->handles;
  require_ok(machine->context, cuda_enter(device, machine->context->error));
  int status = create_once(cuda.cublasCreate_v2, &handles->blas);
  if (!status) status = create_once(cuda.cusolverDnCreate, &handles->solver);
  if (!status) status = cuda.cublasSetStream_v2(handles->blas, machine->stream);
  if (!status) status = cuda.cusolverDnSetStream(handles->solver, machine->stream);
  if (status) leave(machine, status, "start");
  return handles;
}

void cublas_gram(Machine *machine, double *gram, const double *matrix, int rows, int columns, bool of_rows) {
  void *handle = enter(machine)->blas;
  int n = of_rows ? rows : columns;
  leave(machine,
        cuda.cublasDsyrk_v2(handle, LOWER, of_rows ? PLAIN : TRANSPOSED, n, of_rows ? columns : rows,
                            &(double){1}, matrix, rows, &(double){0}, gram, n),
        "form the normal equations");
}

void cublas_substitute(Machine *machine, const double *matrix, int n, int stride, bool is_upper,
                       bool transposed, double *vector) {
  void *handle = enter(machine)->blas;
  leave(machine,
        cuda.cublasDtrsv_v2(handle, is_upper ? UPPER : LOWER, transposed ? TRANSPOSED : PLAIN, NON_UNIT, n,
                            matrix, stride, vector, 1),
        "solve a triangular system");
}

int cusolver_cholesky(Machine *machine, double *matrix, int n, double *scratch, int size) {
  void *handle = enter(machine)->solver;
  leave(machine,
        scratch ? cuda.cusolverDnDpotrf(handle, LOWER, n, matrix, n, scratch, size, (int *)(scratch + size))
                : cuda.cusolverDnDpotrf_bufferSize(handle, LOWER, n, matrix, n, &size),
        "find a Cholesky factor");
  return size;
}

int cusolver_householder(Machine *machine, const Householder *qr, double *scratch, int size) {
  void *handle = enter(machine)->solver;
  int rows = (int)qr->rows, columns = (int)qr->columns;
  leave(machine,
        scratch ? cuda.cusolverDnDgeqrf(handle, rows, columns, qr->matrix, rows, qr->weights, scratch, size,
                                        (int *)(scratch + size))
                : cuda.cusolverDnDgeqrf_bufferSize(handle, rows, columns, qr->matrix, rows, &size),
        "find QR factors");
  return size;
}

int cusolver_reflect(Machine *machine, const Householder *qr, double *vector, double *scratch, int size) {
  void *handle = enter(machine)->solver;
  int rows = (int)qr->rows, count = (int)smaller(qr->rows, qr->columns);
  leave(machine,
        scratch ? cuda.cusolverDnDormqr(handle, LEFT_SIDE, TRANSPOSED, rows, 1, count, qr->matrix, rows,
                                        qr->weights, vector, rows, scratch, size, (int *)(scratch + size))
                : cuda.cusolverDnDormqr_bufferSize(handle, LEFT_SIDE, TRANSPOSED, rows, 1, count, qr->matrix,
                                                   rows, qr->weights, vector, rows, &size),
        "apply QR factors");
  return size;
}
