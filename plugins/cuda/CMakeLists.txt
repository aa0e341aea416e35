if(NOT OPDOCK_HAS_CUDA)
  message(STATUS "Leaving out the cuda plugin: ${OPDOCK_CUDA_ABSENCE}")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu)
opdock_add_plugin(cuda SOURCES ${sources})
target_include_directories(cuda PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
target_link_libraries(cuda PRIVATE opdock_einsum opdock_cuda_runtime ${CMAKE_DL_LIBS})
# The host code only queues work.
target_compile_options(cuda PRIVATE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O2>)
opdock_install_target(cuda lib/opdock/plugins)
