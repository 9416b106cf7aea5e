// The memory that a pair tile will need next comes into the cache while it computes. A core has few reads under
// way at once, and a burst of prefetches would stall it. So they are listed, and sent a few terms apart.
enum { K(LINE) = 64 / sizeof(real) };
typedef struct {
  const void *addresses[BLOCK_TERMS];
  int count;
} K(Requests);

// Returns how many have been sent.
FUNCTION int K(send)(const K(Requests) * requests, int sent, int more) {
  if (!($streams_left || $streams_right || $streams_results) || sent + more > requests->count) return sent;
  UNROLLED for (int n = 0; n < more; n++) __builtin_prefetch(requests->addresses[sent + n], 0, 2);
  return sent + more;
}
FUNCTION void K(send_rest)(const K(Requests) * requests, int sent) {
  for (; sent < requests->count; sent++) __builtin_prefetch(requests->addresses[sent], 0, 2);
}

// A narrow tile has too little work for each line to make up for listing it. It asks for what the tile below
// will read in place: for each row in turn if lines run along the terms, and else for each term.
FUNCTION void K(look_down)(K(Left) left, unsigned terms_left, int terms) {
  UNROLLED for (int k = 0; $looks_down && k < terms; k += 1 + $left_along_depth) {
    const int r = $left_along_depth ? (terms_left + k) / 2 % $tile_rows : $tile_rows - 1;
    __builtin_prefetch(left.starts[$tile_rows + r] + left.offsets[k], 0, 3);
  }
}

#define REQUEST(address)                                                                                       \
  (RARELY(requests->count == BLOCK_TERMS) ? (void)0                                                            \
                                          : (void)(requests->addresses[requests->count++] = (address)))
FUNCTION void K(request_left)(const K(Arguments) a, const whole *batch, whole row, whole depth,
                              K(Requests) * requests) {
  $left_requests;
}
FUNCTION void K(request_right)(const K(Arguments) a, const whole *batch, whole column, whole depth,
                               K(Requests) * requests) {
  $right_requests;
}
FUNCTION void K(request_result)(const K(Arguments) a, const whole *batch, whole row, whole column,
                                K(Requests) * requests) {
  $result_requests;
}
#undef REQUEST

// `rows` and `columns` are what is left of the block from the tile's corner.
FUNCTION void K(request_results)(const K(Arguments) a, const whole *batch, whole row, int rows, whole column,
                                 int columns, K(Requests) * requests) {
  for (int r = 0; r < $tile_rows && r < rows; r++)
    UNROLLED for (int c = 0; c < $tile_columns; c += K(LINE))
        K(request_result)(a, batch, row + r, column + s_min_int(c + K(LINE), columns) - 1, requests);
}

// What the next panel of one side reads, as runs of neighbours. Each sweep requests a share of them.
typedef struct {
  whole run, end, along;
  int length, share;
} K(Ahead);

FUNCTION K(Ahead)
    K(look_ahead)(int is_along_depth, whole line, int lines, whole depth, int depths, int sweeps) {
  const whole run = is_along_depth ? line : depth;
  const int runs = is_along_depth ? lines : depths;
  return (K(Ahead)){run, run + (lines && depths ? runs : 0), is_along_depth ? depth : line,
                    is_along_depth ? depths : lines, (runs + sweeps - 1) / sweeps};
}

FUNCTION void K(request_share)(const K(Arguments) a, const whole *batch, int is_right, K(Ahead) * ahead,
                               K(Requests) * requests) {
  const int is_along_depth = is_right ? $right_along_depth : $left_along_depth;
  for (const whole end = s_min_int(ahead->run + ahead->share, ahead->end); ahead->run < end; ahead->run++)
    for (int n = 0; n < ahead->length + K(LINE) - 1; n += K(LINE)) {
      const whole along = ahead->along + s_min_int(n, ahead->length - 1); // a run may start inside a line
      const whole line = is_along_depth ? ahead->run : along, depth = is_along_depth ? along : ahead->run;
      if (is_right)
        K(request_right)(a, batch, line, depth, requests);
      else
        K(request_left)(a, batch, line, depth, requests);
    }
}
