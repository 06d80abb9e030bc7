#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/engine/backend/cpu/simd/matrix.cpp"
#include <hwy/foreach_target.h>

#include "lib/engine/backend/cpu/simd/terms-inl.h"
#include "lib/engine/backend/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {
namespace {

constexpr bool kHas32Registers = kLanes == 16 || HWY_ARCH_ARM_A64;

/// Keeps a block of Rows x Vectors of the result in registers for the whole of k. Unless it is Whole, its
/// last vector is short.
template <class Terms, int Rows, int Vectors, bool Whole>
HWY_INLINE void multiply_block(const MatrixProduct& p, int row, int column) {
  const Wide d;
  const int64_t a_row = p.a_row;
  const int64_t a_column = p.a_column;
  const int64_t b_row = p.b_row;
  const int64_t c_row = p.c_row;
  const float* a = p.a + row * a_row;
  const float* b = p.b + column;
  float* c = p.c + row * c_row + column;
  const int last = p.n - column - (Vectors - 1) * kLanes;
  const auto load = [&](const float* from, int64_t j) HWY_ATTR {
    return Whole || j + 1 < Vectors ? LoadU(d, from + j * kLanes) : load_first(from + j * kLanes, last);
  };
  Vec<Wide> sums[Rows][Vectors];
  TRAINCTL_UNROLLED for (int i = 0; i < Rows; ++i) {
    TRAINCTL_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j] = Zero(d);
  }
  if (p.accumulate) {
    TRAINCTL_UNROLLED for (int i = 0; i < Rows; ++i) {
      TRAINCTL_UNROLLED for (int64_t j = 0; j < Vectors; ++j)
          __builtin_prefetch(c + i * c_row + j * kLanes, 1);
    }
  }
  constexpr int kStepsBetweenFetches = 48;
  for (int left = p.k; left > 0; left -= kStepsBetweenFetches) {
    const int steps = std::min(left, kStepsBetweenFetches);
    if (p.ahead != nullptr) p.ahead->keep_pace(Rows * Vectors * steps);
#pragma GCC unroll 2
    for (int k = steps; k > 0; --k, a += a_column, b += b_row) {
      Vec<Wide> right[Vectors];
      TRAINCTL_UNROLLED for (int j = 0; j < Vectors; ++j) right[j] = load(b, j);
      TRAINCTL_UNROLLED for (int i = 0; i < Rows; ++i) {
        const Vec<Wide> factor = Set(d, a[i * a_row]);
        TRAINCTL_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j] =
            Terms::add(sums[i][j], factor, right[j]);
      }
    }
  }
  const bool accumulate = p.accumulate;
  TRAINCTL_UNROLLED for (int i = 0; i < Rows; ++i, c += c_row) {
    TRAINCTL_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
      const Vec<Wide> value = accumulate ? sums[i][j] + load(c, j) : sums[i][j];
      Whole || j + 1 < Vectors ? StoreU(value, d, c + j * kLanes) : store_first(value, c + j * kLanes, last);
    }
  }
}

template <class Terms, int Vectors, bool Whole>
HWY_NOINLINE void multiply_panel(const MatrixProduct& p, int column) {
  constexpr int kRows = Vectors == 1 || (kHas32Registers && Vectors < 4) ? 8 : Vectors == 3 ? 4 : 6;
  int row = 0;
  // Eight rows go as four and four, since two rows alone cannot keep the multipliers busy.
  for (; row + kRows <= p.m && (kRows != 6 || p.m - row != 8); row += kRows)
    multiply_block<Terms, kRows, Vectors, Whole>(p, row, column);
  for (; row + 4 <= p.m; row += 4) multiply_block<Terms, 4, Vectors, Whole>(p, row, column);
  for (; row + 2 <= p.m; row += 2) multiply_block<Terms, 2, Vectors, Whole>(p, row, column);
  if (row < p.m) multiply_block<Terms, 1, Vectors, Whole>(p, row, column);
}

template <class Terms, int Vectors>
int multiply_columns(const MatrixProduct& p, int column) {
  (column + Vectors * kLanes <= p.n ? multiply_panel<Terms, Vectors, true>
                                    : multiply_panel<Terms, Vectors, false>)(p, column);
  return Vectors * kLanes;
}

template <class Terms>
void multiply(const MatrixProduct& p) {
  constexpr int kUsualVectors = kHas32Registers ? 4 : 2;
  for (int column = 0; column < p.n;) {
    const int left = ceil_div(p.n - column, kLanes);
    column += left == 1                ? multiply_columns<Terms, 1>(p, column)
              : left == 2              ? multiply_columns<Terms, 2>(p, column)
              : left == 3 || left == 5 ? multiply_columns<Terms, 3>(p, column)
                                       : multiply_columns<Terms, kUsualVectors>(p, column);
  }
}

template <class Terms>
double spin(int rounds) {
  constexpr int kChains = kHas32Registers ? 24 : 12;
  Vec<Wide> sums[kChains];
  TRAINCTL_UNROLLED for (int i = 0; i < kChains; ++i) sums[i] = Set(Wide(), static_cast<float>(i + 1));
  const auto tiny = Set(Wide(), 1e-6F / static_cast<float>(rounds));
  for (int round = 0; round < rounds; ++round) {
    TRAINCTL_UNROLLED for (auto& sum : sums) sum =
        Terms::add(sum, tiny, round % 2 == 0 ? tiny : Zero(Wide()));
  }
  // No chain has moved. Counting them keeps the compiler from dropping any.
  int chains = 0;
  TRAINCTL_UNROLLED for (const auto& sum : sums) chains += GetLane(sum) >= 1 ? 1 : 0;
  return 2.0 * Terms::kInAWord * kLanes * chains * rounds;
}

template <class Terms>
void pair_columns(Tensor from, float* words) {
  const Wide d;
  const int columns = from.shape.c;
  const int width = ceil_div(columns, 2);
  for (int64_t row = 0, rows = from.shape.pixels(); row < rows; ++row, words += width) {
    const float* values = from.row(row);
    int c = 0;
    for (; c + 2 * kLanes <= columns; c += 2 * kLanes)
      StoreU(Terms::of_neighbours(LoadU(d, values + c), LoadU(d, values + c + kLanes)), d, words + c / 2);
    if (c == columns) continue;
    store_first(Terms::of_neighbours(load_first(values + c, std::min(kLanes, columns - c)),
                                     load_first(values + c + kLanes, std::max(0, columns - c - kLanes))),
                words + c / 2, width - c / 2);
  }
}

template <class Terms>
void pair_rows(Tensor from, float* words) {
  const Wide d;
  const int columns = from.shape.c;
  for (int64_t row = 0, rows = from.shape.pixels(); row < rows; row += 2, words += columns) {
    const float* first = from.row(row);
    const float* second = first + from.stride;
    const int of_second = row + 1 < rows ? columns : 0;
    int c = 0;
    for (; c + kLanes <= of_second; c += kLanes)
      StoreU(Terms::of_both(LoadU(d, first + c), LoadU(d, second + c)), d, words + c);
    for (; c < columns; c += kLanes) {
      const int count = std::min(kLanes, columns - c);
      store_first(
          Terms::of_both(load_first(first + c, count), load_first(second + c, std::min(count, of_second))),
          words + c, count);
    }
  }
}

template <class Terms>
Bfloat16Kernels bfloat16_table() {
  if constexpr (Terms::kInAWord == 2) {
    if (Terms::is_faster()) return {multiply<Terms>, spin<Terms>, pair_columns<Terms>, pair_rows<Terms>};
  }
  return {};
}

}  // namespace

MatrixKernels matrix_table() {
  return {kLanes, multiply<FloatTerms>, spin<FloatTerms>, transpose, bfloat16_table<RoundedTerms>()};
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainctl::cpu {
HWY_EXPORT(matrix_table);
MatrixKernels matrix_kernels() { return HWY_DYNAMIC_DISPATCH(matrix_table)(); }
}  // namespace trainctl::cpu
#endif
