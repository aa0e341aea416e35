find_package(CLI11 REQUIRED)

add_executable(opdock_cli
  config.cc
  main.cc)
set_target_properties(opdock_cli PROPERTIES OUTPUT_NAME opdock EXPORT_NAME cli)
target_include_directories(opdock_cli PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(opdock_cli PRIVATE opdock::sdk CLI11::CLI11)
# Optimising CLI11 would triple the time that this file takes, to speed up reading a few flags.
set_source_files_properties(main.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS OPDOCK_VERSION="${PROJECT_VERSION}")

add_executable(opdock::cli ALIAS opdock_cli)
opdock_install_target(opdock_cli bin EXPORT opdock)

add_subdirectory(gen)
