// Fits on a GPU: a thread for each, in batches whose tables have room.
#include "base/cancel.h"
#include "solve/each/each.h"

#include "solve/kernels/each_batch.h"

// A batch fills the device several times over, so that its slowest fits hold up little.
static int64_t batch_size(const ricci_each *each, double thread_bytes) {
  enum { MOST_THREADS = 1 << 18, SHARE_OF_MEMORY = 16 };
  size_t limit = each->model->options.workspace_limit;
  double room = limit ? (double)limit : machine_memory_bytes(&each->model->machine) / SHARE_OF_MEMORY;
  int64_t most = larger(1, (int64_t)fmin(room / thread_bytes, MOST_THREADS));
  return round_up(divide_up(each->count, divide_up(each->count, most)), FIT_WARP_THREADS);
}

static bool is_cancelled_now(void) {
  Watch watch;
  begin_watch(&watch);
  is_cancelled();
  return end_watch(&watch, RICCI_OK, NULL) != RICCI_OK;
}

void make_fits_on_gpu(ricci_each *each, Fits *fits) {
  Machine *machine = &each->model->machine;
  Pool *pool = &each->model->scratch;
  const Launch *launch = each->code.module.launches.items;
  double state_size = fits->unknowns > FEW_UNKNOWNS ? (double)FIT_STATE_SIZE((int64_t)fits->unknowns) : 0;
  double scratch_bytes = (double)each->code.scratch_bytes;
  int64_t size = batch_size(each, sizeof(double) * (state_size + tables_size(fits)) + scratch_bytes);
  fits->arguments =
      pool_upload(machine, pool, fits->arguments, sizeof(int64_t) * (size_t)(launch->arguments.count + 1));
  FitBatch batch = {.fits = pool_upload(machine, pool, fits, sizeof *fits),
                    .states = ON_DEVICE(machine, pool, double, state_size *(double)size),
                    .tables = ON_DEVICE(machine, pool, double, tables_size(fits) * (double)size),
                    .scratch = ON_DEVICE(machine, pool, char, scratch_bytes *(double)size),
                    .scratch_bytes = each->code.scratch_bytes};
  for (; batch.first < each->count; batch.first += size) {
    if (!fits->is_abandoned && is_cancelled_now()) {
      fits->is_abandoned = true;
      batch.fits = pool_upload(machine, pool, fits, sizeof *fits);
    }
    batch.count = smaller(size, each->count - batch.first);
    require_ok(machine->context,
               cuda_launch(machine->device.device_id, launch->entry,
                           (unsigned)divide_up(batch.count, FIT_BLOCK_THREADS), FIT_BLOCK_THREADS, 0, &batch,
                           machine->stream, machine->context->error));
    wait_for(machine);
  }
}
