// The argument of the kernel that makes fits on a GPU. Each thread has a share of the three kinds of memory.
typedef struct {
  const Fits *fits;
  int64_t first, count;
  double *states, *tables;
  char *scratch;
  int64_t scratch_bytes;
} FitBatch;

// Up to this many unknowns, the products stay in registers and the state of a fit in its thread's own memory.
#define FEW_UNKNOWNS 8
enum { FIT_BLOCK_THREADS = 64, FIT_WARP_THREADS = 32 };
