set(samples "${PROJECT_SOURCE_DIR}/samples")

# They are built in this folder of the build tree, which the tests use as a plugin directory.
opdock_add_plugin(sample_rms_norm SOURCES "${samples}/rms_norm/rms_norm.cc")
opdock_add_plugin(sample_plain_c SOURCES "${samples}/plain_c/leaky_relu.c")
opdock_add_plugin(sample_tour SOURCES "${samples}/tour/tour.cc")
opdock_add_plugin(sample_dropout SOURCES "${samples}/dropout/dropout.cc")
opdock_add_plugin(sample_mamba SOURCES "${samples}/mamba/mamba.cc")
set_target_properties(sample_rms_norm sample_plain_c sample_tour sample_dropout sample_mamba
  PROPERTIES CXX_STANDARD 17)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  opdock_add_plugin(sample_int4 SOURCES "${samples}/int4/int4.cc")
  set_target_properties(sample_int4 PROPERTIES CXX_STANDARD 17)
  add_dependencies(benchmarks sample_int4)
endif()

# The tests build these as users do. This target gives clang-tidy their compile commands.
add_library(sample_objects OBJECT EXCLUDE_FROM_ALL
  "${samples}/engine/engine.cc" "${samples}/engine/train.cc"
  "${samples}/host/c_host.c" "${samples}/host/cpp_host.cc" "${samples}/host/ranks_host.cc"
  "${samples}/server/gain.cc" "${samples}/server/server.cc" "${samples}/swiglu/swiglu.cc"
  "${samples}/scale_rows/scale_rows.cc" "${samples}/tour/shapes.cc")
target_compile_definitions(sample_objects PRIVATE GAIN=2 VERSION="1.0.0")
target_link_libraries(sample_objects PRIVATE standard_api)
