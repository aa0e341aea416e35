opdock_add_plugin(compat VERSION ${PROJECT_VERSION}
  YAML ops.yaml
  COMPAT paddle.yaml
  SOURCES aten.cc onnx.cc onnx_layers.cc ops.cc paddle.cc paddle_ops.cc
    ../common/einsum/equation.cc)
# Its dialects have functions of the same names.
set_target_properties(compat PROPERTIES UNITY_BUILD OFF)
target_include_directories(compat PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
# Its code only chooses among other ops, so it is compiled for a quick build.
target_compile_options(compat PRIVATE $<$<CONFIG:Release>:-O1>)
opdock_install_target(compat lib/opdock/plugins)
