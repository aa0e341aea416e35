find_package(Boost 1.88 CONFIG REQUIRED)

# Reads shared libraries. It needs no part of the core, so that any of our programs can link it.
add_library(opdock_elf STATIC elf/dynamic_linker.cc elf/image.cc)
target_include_directories(opdock_elf PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(opdock_elf PUBLIC opdock::sdk PRIVATE Boost::headers ${CMAKE_DL_LIBS})

# What both a host and the probe do with a plugin file.
add_library(opdock_plugin_files STATIC
  base/file.cc
  base/permissions.cc
  cache/cache.cc
  cache/private_copy.cc
  cache/report.cc)
target_link_libraries(opdock_plugin_files PUBLIC opdock_elf opdock_core Boost::headers PRIVATE opdock_json)
target_compile_definitions(opdock_plugin_files PRIVATE BOOST_DLL_USE_STD_FS)

add_executable(opdock_probe probe/child_process.cc probe/load_check.cc probe/main.cc)
set_target_properties(opdock_probe PROPERTIES OUTPUT_NAME opdock-probe)
target_link_libraries(opdock_probe PRIVATE opdock_plugin_files)
opdock_install_target(opdock_probe libexec/opdock)

file(GLOB search CONFIGURE_DEPENDS search/*.cc)
add_library(opdock_loader STATIC
  cache/first_use.cc probe/client.cc probe/update_reports.cc ${search} loader.cc)
target_link_libraries(opdock_loader PUBLIC opdock_plugin_files PRIVATE opdock_json)
add_dependencies(opdock_loader opdock_probe)

foreach(target opdock_elf opdock_plugin_files opdock_probe opdock_loader)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
endforeach()
