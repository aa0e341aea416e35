opdock_add_plugin(graph_test_ops SOURCES ops.cc)
target_compile_options(graph_test_ops PRIVATE -O0)

foreach(version 1 2)
  opdock_add_plugin(graph_test_redefined${version} SOURCES redefined.cc)
  target_compile_definitions(graph_test_redefined${version} PRIVATE VERSION=${version})
  target_compile_options(graph_test_redefined${version} PRIVATE -O0)
  add_dependencies(graph_test_ops graph_test_redefined${version})
endforeach()

# The tests build it with several flags. This target gives clang-tidy its compile command.
add_library(strangers_objects OBJECT EXCLUDE_FROM_ALL substitution/strangers.cc)
target_include_directories(strangers_objects PRIVATE "${PROJECT_SOURCE_DIR}/sdk/include")
