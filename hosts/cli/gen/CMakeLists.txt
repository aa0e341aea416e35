find_package(yaml-cpp REQUIRED)

add_library(opdock_gen STATIC
  api_code.cc
  api_types.cc
  compat.cc
  cpp_text.cc
  entry.cc
  library.cc
  plugin_code.cc
  report.cc
  yaml_file.cc)
target_link_libraries(opdock_gen PUBLIC opdock_schema PRIVATE yaml-cpp::yaml-cpp)
# It runs for a moment in a build, so it is compiled for a quick build.
target_compile_options(opdock_gen PRIVATE $<$<CONFIG:Release>:-O0>)

target_sources(opdock_cli PRIVATE gen.cc)
target_link_libraries(opdock_cli PRIVATE opdock_gen)
