// Highway includes this once for each instruction set.
#if defined(TRAINCTL_TERMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINCTL_TERMS_INL_H
#undef TRAINCTL_TERMS_INL_H
#else
#define TRAINCTL_TERMS_INL_H
#endif

#include "lib/engine/backend/cpu/simd/lanes-inl.h"

// What one instruction adds to a lane of a matrix product: the product of two floats, or the two products of
// two words. A word is a float's room, and holds two bfloat16 that are neighbours along the product's depth.
HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {

struct FloatTerms {
  static constexpr int kInAWord = 1;
  static HWY_INLINE Vec<Wide> add(Vec<Wide> sum, Vec<Wide> a, Vec<Wide> b) { return MulAdd(a, b, sum); }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// Highway has no target for these instructions before its version 1.1, so the compiler is not told of them.
struct PairedTerms {
  static constexpr int kInAWord = 2;
  /// Intel's cores have the instructions too, but multiply words at half the rate of floats.
  static bool is_faster() { return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd"); }

  static HWY_INLINE Vec<Wide> add(Vec<Wide> sum, Vec<Wide> a, Vec<Wide> b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }

  /// The words of each two neighbouring lanes, first of `low` and then of `high`.
  static HWY_INLINE Vec<Wide> of_neighbours(Vec<Wide> low, Vec<Wide> high) {
    Vec<Wide> words;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(words.raw) : "v"(low.raw), "v"(high.raw));
    return words;
  }

  /// Each lane's word of the two vectors.
  static HWY_INLINE Vec<Wide> of_both(Vec<Wide> first, Vec<Wide> second) {
    const __m512i interleaved = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,
                                                 23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    const __m512i halves = _mm512_castps_si512(of_neighbours(first, second).raw);
    return {_mm512_castsi512_ps(_mm512_permutexvar_epi16(interleaved, halves))};
  }
};
/// For products whose factors may be rounded.
using RoundedTerms = PairedTerms;
#else
using RoundedTerms = FloatTerms;
#endif

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
