// Exchanges tensors between ranks, first with collectives and then by sharding them. Run it under
// mpirun, on any number of ranks.
#include <opdock/collectives.h>
#include <opdock/distributed.h>
#include <opdock/ops.h>

#include <iostream>

namespace {

opdock::Tensor mean_over_ranks(const opdock::World& world, const opdock::Tensor& gradient) {
  const opdock::Tensor part = world.reduce_scatter(gradient, "mean", {}, true);
  return world.all_gather(part);
}

opdock::Tensor softmax_by_rows(const opdock::Mesh& mesh, const opdock::Tensor& x) {
  const opdock::DistTensor rows = opdock::shard(x, mesh, {0, -1});
  return opdock::DistTensor(opdock::ops::softmax(rows, -1)).full();
}

}  // namespace

int main() try {
  const opdock::World world(opdock::Runtime::shared());
  const opdock::Mesh mesh(opdock::Runtime::shared(), {world.size()});

  const float values[] = {1, 2, 3, 5, 8, 13};
  const opdock::Tensor own = opdock::ops::scale(opdock::from_blob(values, {3, 2}), world.rank());
  const opdock::Tensor out = softmax_by_rows(mesh, mean_over_ranks(world, own));
  if (world.rank() == 0) {
    for (int64_t i = 0; i < out.numel(); ++i) std::cout << out.data<float>()[i] << '\n';
  }
} catch (const opdock::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
