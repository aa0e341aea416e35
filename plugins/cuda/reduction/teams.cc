#include "cuda/reduction/teams.h"

#include <opdock/error.h>

#include <algorithm>
#include <bit>

#include "cuda/indexing.h"

namespace opdock::cuda {
namespace {

constexpr int64_t threads_in_processor = 2048;
// A lane that has fewer can't keep enough loads in flight.
constexpr int64_t least_items_in_lane = 4;
// And a part with fewer doesn't pay for its own result.
constexpr int64_t least_items_in_parts_lane = 16;
constexpr int64_t most_parts = 1024;

int64_t power_at_most(int64_t count) {
  return std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(count, 1)));
}

int64_t power_at_least(int64_t count) { return std::bit_ceil(static_cast<uint64_t>(count)); }

// How many threads each job would have on a full GPU.
int64_t share_of_gpu(const Work& work, int processors) {
  return divide_up(processors * threads_in_processor, std::max<int64_t>(work.jobs, 1));
}

}  // namespace

unsigned Teams::blocks_for(int64_t jobs) const {
  const int64_t blocks = divide_up(jobs, in_block());
  require(blocks <= INT32_MAX, jobs, " results would pass the limit of 2^31 blocks in a launch");
  return static_cast<unsigned>(blocks);
}

Teams teams_of(int64_t lanes, bool is_interleaved) {
  const int lane_bits = std::countr_zero(static_cast<uint64_t>(lanes));
  const int thread_bits = std::countr_zero(unsigned{usual_threads});
  return {lane_bits, std::max(thread_bits - lane_bits, 0), is_interleaved};
}

Teams teams_for(const Work& work, int processors) {
  const int64_t wanted = power_at_least(share_of_gpu(work, processors));
  // Either way a warp reads consecutive memory, as far as there is any.
  const int64_t adjacent_jobs = std::min<int64_t>(power_at_least(work.jobs), warp_size);
  const int64_t most = work.are_jobs_adjacent
                           ? std::min(wanted, usual_threads / adjacent_jobs)
                           : std::clamp<int64_t>(wanted, warp_size, usual_threads);
  return teams_of(std::min(most, power_at_most(work.items / least_items_in_lane)),
                  work.are_jobs_adjacent);
}

int parts_for(const Work& work, const Teams& teams, int processors) {
  const int64_t parts =
      std::min({share_of_gpu(work, processors) / teams.lanes(),
                work.items / teams.lanes() / least_items_in_parts_lane, most_parts});
  // Parts take a second launch.
  return parts < 4 ? 1 : static_cast<int>(parts);
}

}  // namespace opdock::cuda
