// Finding observations in tables and tilings.
#include "population/batch.hpp"

namespace softpg::SOFTPG_TARGET {

Size locate_in(const Locate& job, auto dimensions) {
  return each_active(
      job.batch, job.rows.count * dimensions / 4, [job, dimensions](auto lanes, Live /*live*/) {
        Doubles positions[Locate::most_dimensions];
        for (Size d = 0; d < dimensions; ++d) {
          positions[d] =
              clip((lanes.load(job.observations[d]) - job.low[d]) * job.scale[d], 0, job.top[d]);
        }
        const Doubles grids(static_cast<double>(job.rows.count));
        Doubles number(0);
        for (Size grid = 0; grid < job.rows.count; ++grid, number += 1.0) {
          Doubles cell = xsimd::floor(positions[0] + job.offsets[grid][0]);
          for (Size d = 1; d < dimensions; ++d) {
            cell =
                fma(cell, Doubles(job.cells[d]), xsimd::floor(positions[d] + job.offsets[grid][d]));
          }
          lanes.store(job.rows[grid], fma(cell, grids, number));
        }
        return 0;
      });
}

Size locate(const Locate& job) {
  return with_count<1, 2, 3, 4, 5, 6>(job.observations.count,
                                      [&](auto count) { return locate_in(job, count); });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Locate, locate)
}  // namespace softpg
