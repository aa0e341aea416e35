# What can be said of an op without running it. The generator links this part alone.
add_library(opdock_schema STATIC
  arena.cc
  error.cc
  value.cc
  schema/expression.cc
  schema/gradient.cc
  schema/invocation.cc
  schema/literal.cc
  schema/op_definition.cc
  schema/properties.cc
  schema/rule.cc
  schema/scanner.cc
  schema/schema.cc
  schema/type.cc)
target_include_directories(opdock_schema PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(opdock_schema PUBLIC opdock::sdk)
target_compile_options(opdock_schema PRIVATE $<$<CONFIG:Release>:-O2>)
