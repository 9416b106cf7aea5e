// The directions of 64 points, as directions.h splits them: a panel for each stage of terms, and then their
// lengths.
namespace K(pair) {
struct Panel {
  unsigned parts[2][2 * PARTS][COLUMNS][4]; // the whole numbers, and the rests
};
struct Lengths {
  Four lengths[COLUMNS / 4], excesses[COLUMNS / 4];
};

struct Points {
  Panel *panels;
  Lengths *sizes;

  __device__ __forceinline__ Points(const real *all, whole first, int stages)
      : panels((Panel *)((char *)all + first / COLUMNS * (stages * sizeof(Panel) + sizeof(Lengths)))),
        sizes((Lengths *)(panels + stages)) {}
};
}
