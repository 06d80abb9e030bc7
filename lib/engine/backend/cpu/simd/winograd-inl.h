// The transforms of Winograd's F(4x4, 3x3): y = A' [(G w G') * (B' x B)] A.
// Highway includes this once for each instruction set.
#if defined(TRAINCTL_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINCTL_WINOGRAD_INL_H
#undef TRAINCTL_WINOGRAD_INL_H
#else
#define TRAINCTL_WINOGRAD_INL_H
#endif

#include "lib/engine/backend/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {

// The interpolation points are 0, +-P, +-Q and infinity. With PQ = 1 the matrices are better conditioned
// than with the usual 1 and 2, for about the same arithmetic.
constexpr float kP = 2.0F / 3;
constexpr float kQ = 1.5F;
constexpr float kPWeight = 1 / (2 * kP * kP * (kP * kP - kQ * kQ));
constexpr float kQWeight = 1 / (2 * kQ * kQ * (kQ * kQ - kP * kP));

/// factor * x + y
template <class V>
HWY_INLINE V scaled_sum(float factor, V x, V y) {
  return MulAdd(Constant(x, factor), x, y);
}

struct InputMatrix {  // B'
  static constexpr int kIn = 6, kOut = 6;
  template <class V>
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_p = scaled_sum(-kQ * kQ, x[2], x[4]);
    const V odd_p = scaled_sum(-kQ * kQ, x[1], x[3]);
    const V even_q = scaled_sum(-kP * kP, x[2], x[4]);
    const V odd_q = scaled_sum(-kP * kP, x[1], x[3]);
    y[0] = scaled_sum(-kP * kP - kQ * kQ, x[2], x[0] + x[4]);
    y[1] = MulAdd(Constant(x[0], kP), odd_p, even_p);
    y[2] = NegMulAdd(Constant(x[0], kP), odd_p, even_p);
    y[3] = MulAdd(Constant(x[0], kQ), odd_q, even_q);
    y[4] = NegMulAdd(Constant(x[0], kQ), odd_q, even_q);
    y[5] = scaled_sum(-kP * kP - kQ * kQ, x[3], x[1] + x[5]);
  }
};

struct OutputMatrix {  // A'
  static constexpr int kIn = 6, kOut = 4;
  template <class V>
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_p = x[1] + x[2];
    const V odd_p = x[1] - x[2];
    const V even_q = x[3] + x[4];
    const V odd_q = x[3] - x[4];
    y[0] = x[0] + even_p + even_q;
    y[1] = scaled_sum(kP, odd_p, Constant(x[0], kQ) * odd_q);
    y[2] = scaled_sum(kP * kP, even_p, Constant(x[0], kQ * kQ) * even_q);
    y[3] = scaled_sum(kP * kP * kP, odd_p, scaled_sum(kQ * kQ * kQ, odd_q, x[5]));
  }
};

struct OutputAdjoint {  // A
  static constexpr int kIn = 4, kOut = 6;
  template <class V>
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_p = scaled_sum(kP * kP, x[2], x[0]);
    const V odd_p = scaled_sum(kP * kP, x[3], x[1]);
    const V even_q = scaled_sum(kQ * kQ, x[2], x[0]);
    const V odd_q = scaled_sum(kQ * kQ, x[3], x[1]);
    y[0] = x[0];
    y[1] = MulAdd(Constant(x[0], kP), odd_p, even_p);
    y[2] = NegMulAdd(Constant(x[0], kP), odd_p, even_p);
    y[3] = MulAdd(Constant(x[0], kQ), odd_q, even_q);
    y[4] = NegMulAdd(Constant(x[0], kQ), odd_q, even_q);
    y[5] = x[3];
  }
};

struct FilterMatrix {  // G
  static constexpr int kIn = 3, kOut = 6;
  template <class V>
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_p = Constant(x[0], kPWeight) * scaled_sum(kP * kP, x[2], x[0]);
    const V even_q = Constant(x[0], kQWeight) * scaled_sum(kQ * kQ, x[2], x[0]);
    y[0] = x[0];
    y[1] = scaled_sum(kPWeight * kP, x[1], even_p);
    y[2] = scaled_sum(-kPWeight * kP, x[1], even_p);
    y[3] = scaled_sum(kQWeight * kQ, x[1], even_q);
    y[4] = scaled_sum(-kQWeight * kQ, x[1], even_q);
    y[5] = x[2];
  }
};

struct FilterAdjoint {  // G'
  static constexpr int kIn = 6, kOut = 3;
  template <class V>
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_p = Constant(x[0], kPWeight) * (x[1] + x[2]);
    const V even_q = Constant(x[0], kQWeight) * (x[3] + x[4]);
    y[0] = x[0] + even_p + even_q;
    y[1] = scaled_sum(kPWeight * kP, x[1] - x[2], Constant(x[0], kQWeight * kQ) * (x[3] - x[4]));
    y[2] = scaled_sum(kP * kP, even_p, scaled_sum(kQ * kQ, even_q, x[5]));
  }
};

/// A matrix of filters is cut into panels of at most three vectors' width, which a product reads from start
/// to end. Only a matrix that is one vector wide has so narrow a panel, since that keeps the multipliers
/// least busy.
struct Panel {
  int first, vectors;

  static HWY_INLINE Panel around(int vector, int all) {
    const int in_threes = all % 3 == 1 && all > 1 ? all - 4 : all - all % 3;
    if (vector < in_threes) return {vector - vector % 3, 3};
    return {vector - (vector - in_threes) % 2, std::min(all, 2)};
  }

  /// Where its row begins, in a matrix of so many rows.
  HWY_INLINE int64_t offset(int64_t row, int64_t rows) const {
    return (first * rows + row * vectors) * kLanes;
  }
};

/// Applies a matrix along the rows and then down the columns of a square of vectors, which load(row, column)
/// gives and store(row, column, vector) takes.
template <class Matrix, class Loader, class Storer>
HWY_INLINE void transform_square(const Loader& load, const Storer& store) {
  Vec<Wide> half[Matrix::kIn][Matrix::kOut];
  Vec<Wide> in[Matrix::kIn];
  TRAINCTL_UNROLLED for (int i = 0; i < Matrix::kIn; ++i) {
    TRAINCTL_UNROLLED for (int j = 0; j < Matrix::kIn; ++j) in[j] = load(i, j);
    Matrix::apply(in, half[i]);
  }
  TRAINCTL_UNROLLED for (int j = 0; j < Matrix::kOut; ++j) {
    Vec<Wide> out[Matrix::kOut];
    TRAINCTL_UNROLLED for (int i = 0; i < Matrix::kIn; ++i) in[i] = half[i][j];
    Matrix::apply(in, out);
    TRAINCTL_UNROLLED for (int i = 0; i < Matrix::kOut; ++i) store(i, j, out[i]);
  }
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
