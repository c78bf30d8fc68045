// A feature's logits and value lie side by side, and are moved four at a time.
#pragma once

#include "population/batch.hpp"

namespace softpg::SOFTPG_TARGET {

using Quad [[gnu::vector_size(32), gnu::aligned(8), gnu::may_alias]] = double;

inline Quad root_of(Quad x) {
#ifdef __AVX2__
  return _mm256_sqrt_pd(x);
#else
  return Quad{__builtin_sqrt(x[0]), __builtin_sqrt(x[1]), __builtin_sqrt(x[2]),
              __builtin_sqrt(x[3])};
#endif
}

}  // namespace softpg::SOFTPG_TARGET
