# Installs the calling folder's opdock/ as a part of the Python package, if that is built.
function(opdock_install_python)
  if(NOT TARGET opdock_python)
    return()
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
    opdock/*.py opdock/*.pyi opdock/py.typed)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH package)
    opdock_install_files("python/${package}" "${source}")
  endforeach()
endfunction()

find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module NumPy
  OPTIONAL_COMPONENTS Development.SABIModule)
if(Python_FOUND)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 2.4 CONFIG QUIET HINTS "${nanobind_hint}")
endif()
find_package(dlpack CONFIG QUIET)
if(NOT Python_FOUND OR NOT nanobind_FOUND OR NOT dlpack_FOUND)
  message(STATUS "Leaving out the Python package: it needs Python 3.11, NumPy, nanobind and DLPack")
  return()
endif()

# opdock_add_extension(TARGET FOLDER source...) builds the module `_native` of the package in FOLDER.
# All such modules are in one domain of nanobind, and so accept each other's objects. They keep to the
# stable ABI of Python 3.12; for Python 3.11, nanobind builds them for that version alone.
function(opdock_add_extension target folder)
  set(is_unity ${CMAKE_UNITY_BUILD})
  set(CMAKE_UNITY_BUILD OFF)  # for nanobind's own library
  nanobind_add_module(${target} STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN opdock ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _native UNITY_BUILD ${is_unity})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE -O2 -fno-plt)
  target_link_libraries(${target} PRIVATE opdock)
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/native/module.map")
  opdock_install_target(${target} python/${folder})
endfunction()

opdock_add_extension(opdock_python opdock
  native/arguments.cc
  native/attributes.cc
  native/backward.cc
  native/call.cc
  native/distributed.cc
  native/dlpack.cc
  native/foreign_op.cc
  native/infer.cc
  native/metas.cc
  native/module.cc
  native/numpy_arrays.cc
  native/op_handle.cc
  native/operand.cc
  native/profiler.cc
  native/runtime_handle.cc
  native/sharding.cc
  native/tensor_handle.cc
  native/world.cc
  native/world_hooks.cc)
target_link_libraries(opdock_python PRIVATE Python::NumPy dlpack::dlpack)
opdock_install_python()
