target_sources(cpu PRIVATE
  contractions.cc lane_batch.cc lane_batch_kernel.cc onednn.cc packed_product.cc packing.cc
  permutation.cc prefetch.cc product_kernels.cc split_sum.cc steps.cc sweep.cc
  sweep_kernels.cc tiling.cc)
target_link_libraries(cpu PRIVATE opdock_einsum)
