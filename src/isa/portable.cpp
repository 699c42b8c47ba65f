// For any CPU: the compiler maps these four-lane vectors onto whatever its baseline has.
#define ADAWIDTH_REGISTERS 16
#include "four_lanes.h"

namespace adawidth {
namespace {

inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats larger(Floats a, Floats b) { return select(a > b, a, b); }

inline Floats load_halves(const char* from) {
  const Words half = Words(__builtin_convertvector(load<Shorts>(from), Ints));
  const Ints magnitude = Ints(half & 0x7fff);
  const Ints normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7c00) & (112 << 23));
  const Floats subnormal = __builtin_convertvector(magnitude, Floats) * 0x1p-24f;
  return Floats(Words(select(magnitude < 0x400, subnormal, Floats(normal))) | (half & 0x80000000));
}

// Rounds to nearest even. The values must be within fp16's range.
inline Shorts to_halves(Floats values) {
  const Ints magnitude = Ints(values) & 0x7fffffff;
  const Ints normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const Ints subnormal = Ints(Floats(magnitude) + 0.5f) - Ints(splat(0.5f));
  const Ints half = Ints(select(magnitude < (113 << 23), Floats(subnormal), Floats(normal)));
  return __builtin_convertvector(half | ((Ints(values) >> 16) & -0x8000), Shorts);
}

inline Floats4 sum_each(Floats a, Floats b, Floats c, Floats d) {
  return Floats4{sum_of_lanes(a), sum_of_lanes(b), sum_of_lanes(c), sum_of_lanes(d)};
}

}  // namespace
}  // namespace adawidth

#include "loops.h"

namespace adawidth {
extern const Kernels kPortable = make_kernels("portable");
}
