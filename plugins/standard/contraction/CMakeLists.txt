target_sources(standard PRIVATE double_grad.cc fused_linear.cc reference.cc rules.cc)
target_link_libraries(standard PRIVATE opdock_einsum)
