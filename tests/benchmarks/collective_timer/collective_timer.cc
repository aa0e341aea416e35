// collective_timer ROUNDS SECONDS BYTES...
//
// Times each collective through opdock and through MPI itself, in turns and on the same buffers.
// Rank 0 prints "name bytes opdock_seconds mpi_seconds" for each round.

#include <mpi.h>
#include <opdock/collectives.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <numeric>

namespace {

using Call = std::function<void()>;

// For one call, on the slowest rank.
double time_batch(const Call& call, int calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int i = 0; i < calls; ++i) call();
  double seconds = (MPI_Wtime() - start) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

struct Timer {
  opdock::Runtime runtime;
  opdock::World world{runtime};
  int rounds = 0;
  double batch_seconds = 0;

  // The result of both is in `out`.
  void compare(const char* name, int64_t bytes, const opdock::Tensor& out, const Call& ours,
               const Call& raw) const {
    const auto result = [&](const Call& call) {
      std::fill_n(out.data<float>(), out.numel(), static_cast<float>(world.rank() + 1));
      call();
      return std::vector(out.data<float>(), out.data<float>() + out.numel());
    };
    opdock::require(result(ours) == result(raw), name, ": opdock and MPI disagree");

    const int calls = std::max(1, static_cast<int>(batch_seconds / time_batch(raw, 3)));
    for (int round = 0; round < rounds; ++round) {
      const bool is_ours_first = round % 2 == 0;
      const double first = time_batch(is_ours_first ? ours : raw, calls);
      const double second = time_batch(is_ours_first ? raw : ours, calls);
      if (world.rank() != 0) continue;
      std::printf("%s %ld %g %g\n", name, bytes, is_ours_first ? first : second,
                  is_ours_first ? second : first);
    }
  }

  void compare_all(int64_t bytes) const {
    const int count = static_cast<int>(bytes / sizeof(float));
    const int share = count / world.size();
    const auto make = [&](int size) {
      opdock::Tensor tensor = runtime.empty({size}, opdock::dtype_of<float>());
      std::iota(tensor.data<float>(), tensor.data<float>() + size,
                static_cast<float>(world.rank()));
      return tensor;
    };
    const opdock::Tensor whole = make(count);
    const opdock::Tensor out = make(count);
    const opdock::Tensor part = make(share);
    const auto ours = [&](const char* name, const opdock::Tensor& from, const opdock::Tensor& to) {
      const opdock::Op op = runtime.op(opdock::text("collective.replicated_", name));
      return [op, &from, &to] { op.call_into({from}, {to}); };
    };
    auto* const w = whole.data<float>();
    auto* const o = out.data<float>();
    auto* const p = part.data<float>();
    MPI_Comm all = MPI_COMM_WORLD;

    compare("all_reduce", bytes, out, ours("all_reduce", whole, out),
            [&] { MPI_Allreduce(w, o, count, MPI_FLOAT, MPI_SUM, all); });
    compare("reduce_scatter", bytes, part, ours("reduce_scatter", whole, part),
            [&] { MPI_Reduce_scatter_block(w, p, share, MPI_FLOAT, MPI_SUM, all); });
    compare("all_gather", bytes, out, ours("all_gather", part, out),
            [&] { MPI_Allgather(p, share, MPI_FLOAT, o, share, MPI_FLOAT, all); });
    compare("all_to_all", bytes, out, ours("all_to_all", whole, out),
            [&] { MPI_Alltoall(w, share, MPI_FLOAT, o, share, MPI_FLOAT, all); });
    compare("broadcast", bytes, out, ours("broadcast_", out, out),
            [&] { MPI_Bcast(o, count, MPI_FLOAT, 0, all); });
  }
};

}  // namespace

int main(int argc, char** argv) try {
  opdock::require(argc > 3, "usage: collective_timer ROUNDS SECONDS BYTES...");
  const Timer timer{.rounds = std::stoi(argv[1]), .batch_seconds = std::stod(argv[2])};
  for (int i = 3; i < argc; ++i) timer.compare_all(std::stoll(argv[i]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
