opdock_add_plugin(collective SOURCES kernels.cc plugin.cc shapes.cc)
target_compile_definitions(collective PRIVATE OPDOCK_VERSION="${PROJECT_VERSION}")
target_include_directories(collective PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
opdock_install_target(collective lib/opdock/plugins)
