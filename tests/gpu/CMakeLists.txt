if(NOT OPDOCK_HAS_CUDA)
  return()
endif()

# The sample with its CUDA kernels, where the tests in this folder look for it.
set(sample "${PROJECT_SOURCE_DIR}/samples/rms_norm/rms_norm")
opdock_add_plugin(sample_rms_norm_cuda SOURCES "${sample}.cc" "${sample}.cu")
set_target_properties(sample_rms_norm_cuda PROPERTIES
  OUTPUT_NAME rms_norm CXX_STANDARD 17 CUDA_STANDARD 17)
target_compile_definitions(sample_rms_norm_cuda PRIVATE WITH_CUDA)
target_link_libraries(sample_rms_norm_cuda PRIVATE opdock_cuda_runtime)

opdock_add_plugin(functor_cuda SOURCES "${PROJECT_SOURCE_DIR}/tests/sdk/swiglu.cu")
set_target_properties(functor_cuda PROPERTIES OUTPUT_NAME functor CUDA_STANDARD 17)
target_link_libraries(functor_cuda PRIVATE opdock_cuda_runtime)

# bundle.py takes them to a machine whose C++ runtime may be older.
opdock_use_private_libraries(sample_rms_norm_cuda)
opdock_use_private_libraries(functor_cuda)
