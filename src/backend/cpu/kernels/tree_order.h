// Sorts points into the order of a k-d tree. The first part of each range holds a power of two of pieces, so
// the tree needs no pointers. Any order gives right searches, and a good one quick ones. The library includes
// this too. It needs `real`, `whole`, `K` and `K(AXES)`.
typedef struct {
  real at[K(AXES)];
  int label;
} K(Record);

static inline int K(widest_axis)(const K(Record) * records, whole count) {
  enum { SAMPLES = 16 };
  int widest = 0;
  real most = 0;
  for (int axis = 0; axis < K(AXES); axis++) {
    real low = records->at[axis], high = low;
    for (whole n = 1; n < SAMPLES; n++) {
      const real value = records[n * count / SAMPLES].at[axis];
      low = low < value ? low : value;
      high = high > value ? high : value;
    }
    widest = high - low > most ? axis : widest;
    most = high - low > most ? high - low : most;
  }
  return widest;
}

// Moves to the front those below the pivot, or else those not above it, and gives their number. It has no
// branch, since none could be predicted.
static inline whole K(partition)(K(Record) * records, whole count, int axis, real pivot, int takes_equals) {
  whole front = 0;
  for (whole n = 0; n < count; n++) {
    const K(Record) own = records[n];
    const real value = records[n].at[axis];
    records[n] = records[front];
    records[front] = own;
    front += takes_equals ? !(value > pivot) : value < pivot;
  }
  return front;
}

static inline void K(least_first)(K(Record) * records, whole count, whole wanted, int axis) {
  for (unsigned long long draw = (unsigned long long)count; wanted > 0 && wanted < count;) {
    real three[3];
    for (int n = 0; n < 3; n++) {
      draw = draw * 6364136223846793005ULL + 1;
      three[n] = records[(draw >> 33) * (unsigned long long)count >> 31].at[axis];
    }
    const real low = three[0] < three[1] ? three[0] : three[1],
               high = three[0] < three[1] ? three[1] : three[0];
    const real pivot = three[2] < low ? low : three[2] > high ? high : three[2];
    whole front = K(partition)(records, count, axis, pivot, 0);
    if (front > wanted) {
      count = front;
      continue;
    }
    if (!front) front = K(partition)(records, count, axis, pivot, 1);
    records += front, count -= front, wanted -= front;
  }
}

static inline whole K(first_part)(whole count, whole piece) {
  while (2 * piece < count) piece *= 2;
  return piece;
}

static void K(split)(K(Record) * records, whole count, whole piece) {
  while (count > piece) {
    const whole first = K(first_part)(count, piece);
    K(least_first)(records, count, first, K(widest_axis)(records, count));
    K(split)(records, first, piece);
    records += first, count -= first;
  }
}
