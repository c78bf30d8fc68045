#include "arrays/rows.hpp"

namespace softpg::SOFTPG_TARGET {

template <class T>
Size transpose_array(const Transpose<T>& job) {
  return in_parallel(job.rows, job.columns / 2, tile_rows, [&](Size begin, Size end) {
    transpose(RowList<T>{job.out, nullptr, job.columns}.from(begin), end - begin,
              Rows<const T>{job.data + begin, job.rows, job.columns});
    return Size{0};
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(Transpose, transpose_array)
}  // namespace softpg
