# Nothing here links PyTorch, whose functions are looked up in the running process.
find_package(Boost 1.88 CONFIG REQUIRED)

# What libopdock_torch.so and the Python extension share.
add_library(opdock_torch_native STATIC EXCLUDE_FROM_ALL
  native/declaration.cc
  native/dispatcher.cc
  native/kernel.cc
  native/memory.cc
  native/private_symbols.cc
  native/shim.cc
  native/threads.cc)
target_include_directories(opdock_torch_native PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_options(opdock_torch_native PUBLIC -fno-plt $<$<CONFIG:Release>:-O2>)
target_link_libraries(opdock_torch_native PUBLIC opdock PRIVATE Boost::headers ${CMAKE_DL_LIBS})

add_library(opdock_libtorch SHARED libtorch/definition.cc libtorch/library.cc)
set_target_properties(opdock_libtorch PROPERTIES OUTPUT_NAME opdock_torch EXPORT_NAME torch)
target_include_directories(opdock_libtorch
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(opdock_libtorch PUBLIC opdock PRIVATE opdock_torch_native)
target_link_options(opdock_libtorch
  # The dispatcher calls into it for as long as the process lives.
  PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libtorch/exports.map"
    "LINKER:-z,nodelete"
  # Most programs use none of its symbols, so a linker with --as-needed would drop it.
  INTERFACE
    "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:$<TARGET_NAME:opdock_libtorch>>,--pop-state")
opdock_install_target(opdock_libtorch lib EXPORT opdock)
opdock_install_files(include/opdock include/opdock/torch.h)

if(NOT TARGET opdock_python)
  return()
endif()
find_package(Python 3.11 QUIET REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)

opdock_add_extension(opdock_torch opdock/torch
  native/declaration_handle.cc
  native/module.cc
  native/shortcut.cc
  native/slots.cc
  substitute/aten_call.cc
  substitute/constants.cc
  substitute/interception.cc
  substitute/op_times.cc)
target_link_libraries(opdock_torch PRIVATE opdock_substitution opdock_torch_native)
add_dependencies(opdock_torch opdock_python)
opdock_install_python()
