#include "threads.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstring>
#include <span>
#include <vector>

#include "machine.h"

namespace opdock::cuda {

// What kernels declare as `extern __shared__`.
alignas(128) thread_local uint4 dynamic_shared[emulator::largest_shared_size / sizeof(uint4)];

}  // namespace opdock::cuda

namespace emulator {
namespace {

namespace context = boost::context;

enum class State { ready, at_warp_barrier, at_block_barrier, finished };

struct Thread {
  uint3 index;
  int lane;
  State state = State::ready;
  context::fiber self;
  context::fiber scheduler;
  unsigned mask = 0;
  uint64_t given = 0;
  std::array<uint64_t, warpSize> received;
};

Thread* running = nullptr;

void pause(State state) {
  Thread& thread = *running;
  thread.state = state;
  thread.scheduler = std::move(thread.scheduler).resume();
}

void resume(Thread& thread, const std::function<void()>& kernel) {
  static context::pooled_fixedsize_stack stacks(size_t{64} * 1024);
  if (!thread.self) {
    thread.self = {std::allocator_arg, stacks, [&](context::fiber&& scheduler) {
                     thread.scheduler = std::move(scheduler);
                     kernel();
                     thread.state = State::finished;
                     return std::move(thread.scheduler);
                   }};
  }
  running = &thread;
  threadIdx = thread.index;
  thread.self = std::move(thread.self).resume();
}

// Lets those lanes go on whose partners have all arrived or finished, and says if there were any.
bool finish_exchanges(std::span<Thread> warp) {
  bool is_any_ready = false;
  for (const Thread& first : warp) {
    if (first.state != State::at_warp_barrier) continue;
    const auto is_partner = [mask = first.mask](const Thread& thread) {
      return (mask >> thread.lane & 1) != 0 && thread.state != State::finished;
    };
    const bool is_complete = std::ranges::all_of(warp, [&](const Thread& thread) {
      return !is_partner(thread) ||
             (thread.state == State::at_warp_barrier && thread.mask == first.mask);
    });
    if (!is_complete) continue;
    std::array<uint64_t, warpSize> values;
    values.fill(UINT64_MAX);
    for (const Thread& thread : warp) {
      if (is_partner(thread)) values[thread.lane] = thread.given;
    }
    for (Thread& thread : warp) {
      if (!is_partner(thread)) continue;
      thread.received = values;
      thread.state = State::ready;
    }
    is_any_ready = true;
  }
  return is_any_ready;
}

template <class Item>
Item& in_turn(std::span<Item> items, size_t turn, bool is_backwards) {
  return items[is_backwards ? items.size() - 1 - turn : turn];
}

void run_warp(std::span<Thread> warp, bool is_backwards, const std::function<void()>& kernel) {
  do {
    for (size_t turn = 0; turn < warp.size(); ++turn) {
      Thread& thread = in_turn(warp, turn, is_backwards);
      if (thread.state == State::ready) resume(thread, kernel);
    }
  } while (finish_exchanges(warp));
  if (std::ranges::count(warp, State::at_warp_barrier, &Thread::state) > 0) {
    give_up("some lanes of a warp wait for others that never come");
  }
}

void run_block(std::span<Thread> threads, bool is_backwards, const std::function<void()>& kernel) {
  std::vector<std::span<Thread>> warps;
  for (size_t first = 0; first < threads.size(); first += warpSize) {
    warps.push_back(threads.subspan(first, std::min<size_t>(warpSize, threads.size() - first)));
  }
  for (Thread& thread : threads) thread.state = State::ready;
  for (bool is_any_left = true; is_any_left;) {
    for (size_t turn = 0; turn < warps.size(); ++turn) {
      run_warp(in_turn(std::span(warps), turn, is_backwards), is_backwards, kernel);
    }
    is_any_left = false;
    for (Thread& thread : threads) {
      if (thread.state != State::at_block_barrier) continue;
      thread.state = State::ready;
      is_any_left = true;
    }
  }
}

uint3 index_in(dim3 shape, uint64_t position) {
  return {static_cast<unsigned>(position % shape.x),
          static_cast<unsigned>(position / shape.x % shape.y),
          static_cast<unsigned>(position / shape.x / shape.y)};
}

uint64_t volume(dim3 shape) { return uint64_t{shape.x} * shape.y * shape.z; }

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  std::vector<Thread> threads(volume(blockDim));
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i].index = index_in(blockDim, i);
    threads[i].lane = static_cast<int>(i % warpSize);
  }

  constexpr size_t watched_margin = 256;
  char* const shared = reinterpret_cast<char*>(opdock::cuda::dynamic_shared);
  char* const end = shared + config.dynamicSmemBytes;
  char* const margin_end = std::min(end + watched_margin, shared + largest_shared_size);
  static bool is_backwards = false;
  for (uint64_t block = 0; block < volume(gridDim); ++block) {
    blockIdx = index_in(gridDim, block);
    std::fill(shared, margin_end, -1);
    is_backwards = !is_backwards;
    run_block(threads, is_backwards, kernel);
    if (std::count(end, margin_end, static_cast<char>(-1)) != margin_end - end) {
      give_up("a block has written past its shared memory");
    }
  }
}

int lane() { return running->lane; }

void wait_for_block() { pause(State::at_block_barrier); }

const std::array<uint64_t, warpSize>& exchange(unsigned mask, uint64_t value) {
  Thread& thread = *running;
  if ((mask >> thread.lane & 1) == 0) give_up("a lane is missing from its own mask");
  thread.mask = mask;
  thread.given = value;
  pause(State::at_warp_barrier);
  return thread.received;
}

}  // namespace emulator
