// How a block's threads work together on sums, maxima and the like. Each job, such as a row, goes
// to one team, and each of the team's lanes takes every so-manyth of the job's items.
#pragma once

#include <opdock/float16.h>

#include <cstdint>

namespace opdock::cuda {

constexpr int warp_size = 32;
// The size of a block, unless one team needs more.
constexpr int usual_threads = 256;
constexpr int most_lanes = 512;

struct Teams {
  int lane_bits = 0;  // a team has 2^lane_bits threads
  int team_bits = 0;  // a block has 2^team_bits teams
  // Whether neighbouring threads are the same lane of neighbouring teams, which suits jobs that lie
  // side by side in memory. If not, they are neighbouring lanes of one team.
  bool is_interleaved = false;

  OPDOCK_HOST_DEVICE int lanes() const { return 1 << lane_bits; }
  OPDOCK_HOST_DEVICE int in_block() const { return 1 << team_bits; }
  OPDOCK_HOST_DEVICE int threads() const { return lanes() * in_block(); }

  OPDOCK_HOST_DEVICE int lane_of(int thread) const {
    return is_interleaved ? thread >> team_bits : thread & (lanes() - 1);
  }
  // The last block may have teams past the last job.
  OPDOCK_HOST_DEVICE int64_t job_of(int64_t block, int thread) const {
    return (block << team_bits) +
           (is_interleaved ? thread & (in_block() - 1) : thread >> lane_bits);
  }

  // Throws if a grid can't have that many.
  unsigned blocks_for(int64_t jobs) const;
};

// `lanes` is a power of two, and no more than usual_threads if the teams are interleaved.
Teams teams_of(int64_t lanes, bool is_interleaved);

// Jobs with the same number of items.
struct Work {
  int64_t jobs;
  int64_t items;
  bool are_jobs_adjacent;  // in memory; if not, one job's items are
};

// Teams that keep a GPU with so many multiprocessors busy.
Teams teams_for(const Work& work, int processors);

// Among how many teams to divide each job, if one each would leave most of the GPU idle.
int parts_for(const Work& work, const Teams& teams, int processors);

}  // namespace opdock::cuda
