// How the operands of a product reach the tensor cores. They come in stages, and each stage in parts of 16
// terms.
namespace K(pair) {
constexpr int COLUMNS = $panel_columns, SUMS = COLUMNS / 2, STAGE_TERMS = $stage_terms,
              PARTS = STAGE_TERMS / 16;

// Columns are shuffled, so that each thread's sums are four neighbours.
FUNCTION int place_of(int column) { return (column & ~14) | (column & 2) << 2 | (column & 12) >> 1; }
FUNCTION int line_at(int place) { return (place & ~14) | (place & 8) >> 2 | (place & 6) << 1; }
}
