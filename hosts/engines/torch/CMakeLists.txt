if(NOT TARGET opdock_python)
  return()
endif()
find_package(Python 3.11 QUIET REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)

# It links nothing of PyTorch, whose functions it looks up in the running process.
opdock_add_extension(opdock_torch opdock/torch
  native/kernel.cc
  native/memory.cc
  native/module.cc
  native/private_symbols.cc
  native/shim.cc
  native/shortcut.cc
  native/slots.cc
  native/threads.cc
  substitute/aten_call.cc
  substitute/constants.cc
  substitute/dispatcher.cc
  substitute/interception.cc
  substitute/op_times.cc)
target_link_libraries(opdock_torch PRIVATE opdock_substitution)
add_dependencies(opdock_torch opdock_python)
opdock_install_python()
