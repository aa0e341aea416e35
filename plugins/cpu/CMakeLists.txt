find_package(dnnl 3 CONFIG QUIET)
find_package(hwy 1.2 CONFIG QUIET)
if(NOT dnnl_FOUND OR NOT hwy_FOUND OR NOT DNNL_CPU_THREADING_RUNTIME STREQUAL "THREADPOOL")
  message(STATUS "Leaving out the cpu plugin: it needs Highway and oneDNN's threadpool build")
  return()
endif()

opdock_add_plugin(cpu SOURCES
  plugin.cc)
target_include_directories(cpu PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
target_link_libraries(cpu PRIVATE DNNL::dnnl hwy::hwy)
opdock_install_target(cpu lib/opdock/plugins)
