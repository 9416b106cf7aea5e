// The quick terms of a sweep on tensor cores, for the two rows of a thread.
namespace K(sweep) {
FUNCTION const Tile *first_tile(const Arguments &a, const Block &block) {
  return tiles_of(a) + block.first_lane / TILE * tile_count(a) + block.low / TILE;
}
FUNCTION void read_pairs(const Arguments &a, whole line, whole position, int count, Four *fours) {
  $read_pairs;
}

struct Rows {
  float operands[2][$row_operand_count + 1];
  State<double> states[2];
  Four reads[4][2][$given_count + 1];

  __device__ __forceinline__ Rows(const Arguments &a, const Block &block) {
    UNROLLED for (int half = 0; half < 2; half++) find_row_operands(a, block.row(a, half), operands[half]);
  }

  __device__ __forceinline__ void read(const Arguments &a, const Block &block, whole first) {
    EACH_FOUR {
      const whole column = s_min_int(first + four_at(group), block.high - 1);
      read_pairs(a, block.row(a, half), column, (int)s_min_int(4, block.high - column), reads[group][half]);
    }
  }

  // Turns the inner sums of a tile into weights.
  __device__ __forceinline__ void take(const Arguments &a, const Block &block,
                                       const Four (*by_column)[TILE / 4], whole first, Fragment &fragment) {
    if (first + TILE > block.high) return take_in_turns(a, block, by_column, first, fragment);
    State<float> of_tile[2];
    UNROLLED for (int group = 0; group < 4; group++)
        take_group<true>(a, block, by_column, first, group, group, fragment, of_tile);
    UNROLLED for (int half = 0; half < 2; half++) merge(a, states[half], of_tile[half]);
  }

  // The same for any tile, in a quarter of the code: the groups move through the first place.
  __device__ __forceinline__ void take_in_turns(const Arguments &a, const Block &block,
                                                const Four (*by_column)[TILE / 4], whole first,
                                                Fragment &fragment) {
    State<float> of_tile[2];
    COLD_LOOP for (int group = 0; group < 4; group++) {
      take_group<false>(a, block, by_column, first, group, 0, fragment, of_tile);
      UNROLLED for (int n = 0; n < 8; n++) {
        const float weight = fragment[n];
        UNROLLED for (int at = n; at < 24; at += 8) fragment[at] = fragment[at + 8];
        fragment[24 + n] = weight;
      }
      UNROLLED for (int place = 0; place < 3; place++) UNROLLED for (int half = 0; half < 2; half++)
          UNROLLED for (int i = 0; i < $given_count; i++) reads[place][half][i] = reads[place + 1][half][i];
    }
    UNROLLED for (int half = 0; half < 2; half++) merge(a, states[half], of_tile[half]);
  }

  template <bool IS_WHOLE>
  __device__ __forceinline__ void take_group(const Arguments &a, const Block &block,
                                             const Four (*by_column)[TILE / 4], whole first, int number,
                                             int group, Fragment &fragment, State<float> (&of_tile)[2]) {
    Four fours[$column_operand_count + 1];
    UNROLLED for (int i = 0; i < $column_operand_count; i++) fours[i] = by_column[i][four_at(number) / 4];
    const int count = (int)s_min_int(4, block.high - first - four_at(number));
    UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR {
      const whole column =
          IS_WHOLE ? first + four_at(number) + n : s_min_int(first + four_at(number) + n, block.high - 1);
      float values[VALUES + 1] = {}, column_operands[$column_operand_count + 1], given[$given_count + 1];
      UNROLLED for (int i = 0; i < $column_operand_count; i++) column_operands[i] = fours[i].values[n];
      UNROLLED for (int i = 0; i < $given_count; i++) given[i] = reads[group][half][i].values[n];
      quick_values(a, block.row(a, half), column, operands[half], column_operands, fragment[at], given, values);
      if (IS_WHOLE || n < count) take_values(a, of_tile[half], values, column);
      fragment[at] = IS_WHOLE || n < count ? values[PLAIN] : 0;
    }
  }
};
}
