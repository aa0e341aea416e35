#include "cpu/contraction/prefetch.h"

#include <algorithm>

namespace opdock::cpu {

Footprint::Footprint(Axes box, Side side, int64_t element_size) : run_bytes(element_size) {
  std::erase_if(box, [&](const Axis& axis) { return axis.*side == 0 || axis.size == 1; });
  sort_by(box, side);
  int64_t lowest = 0;
  auto outer = box.begin();
  for (; outer != box.end() && distance((*outer).*side) <= std::max(run_bytes, cache_line);
       ++outer) {
    run_bytes += (outer->size - 1) * distance((*outer).*side);
    lowest += std::min<int64_t>(0, (outer->size - 1) * (*outer).*side);
  }
  if (run_bytes < cache_line / 2) return;
  starts = offsets_of({outer, box.end()}, side);
  for (int64_t& start : starts) start += lowest;
}

}  // namespace opdock::cpu
