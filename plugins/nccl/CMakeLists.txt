if(NOT OPDOCK_HAS_CUDA)
  message(STATUS "Leaving out the nccl plugin: ${OPDOCK_CUDA_ABSENCE}")
  return()
endif()
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY nccl HINTS "${CUDAToolkit_LIBRARY_DIR}")
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(STATUS "Leaving out the nccl plugin: it needs NCCL")
  return()
endif()

# The tests link this to a stand-in for NCCL too.
add_library(nccl_code OBJECT plugin.cc queue.cc)
target_compile_definitions(nccl_code PRIVATE OPDOCK_VERSION="${PROJECT_VERSION}")
target_include_directories(nccl_code SYSTEM PUBLIC "${NCCL_INCLUDE_DIR}")
target_link_libraries(nccl_code PUBLIC opdock_watchdog CUDA::toolkit)

opdock_add_plugin(nccl)
target_link_libraries(nccl PRIVATE nccl_code opdock_cuda_runtime "${NCCL_LIBRARY}")
# Apart from the other plugins, so that only a collective on a GPU needs NCCL to be installed.
opdock_install_target(nccl lib/opdock/communicators)
