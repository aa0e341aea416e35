opdock_install_python()

find_path(OPDOCK_ONNXRUNTIME_INCLUDE onnxruntime_c_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(OPDOCK_ONNXRUNTIME_INCLUDE)
  file(STRINGS "${OPDOCK_ONNXRUNTIME_INCLUDE}/onnxruntime_c_api.h" is_new_enough
    REGEX "GetTensorElementTypeAndShapeDataReference" LIMIT_COUNT 1)
endif()
if(NOT is_new_enough)
  message(STATUS "Leaving out the ONNX Runtime library: it needs the headers of 1.24 or newer")
  return()
endif()

# It links nothing of ONNX Runtime, which hands it a table of functions.
add_library(opdock_onnxruntime SHARED
  native/api.cc native/custom_op.cc native/graph_shapes.cc native/kernel.cc native/library.cc
  native/resources.cc native/saved_node.cc native/shapes.cc
  substitute/claims.cc substitute/claimed_node.cc substitute/engine_session.cc substitute/graph.cc
  substitute/patterns.cc substitute/provider.cc substitute/substitutions.cc)
target_include_directories(opdock_onnxruntime
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(opdock_onnxruntime PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(opdock_onnxruntime SYSTEM PRIVATE "${OPDOCK_ONNXRUNTIME_INCLUDE}")
target_link_libraries(opdock_onnxruntime PUBLIC opdock PRIVATE opdock::node opdock_substitution ${CMAKE_DL_LIBS})
# Sessions call into it after their options, and with those ONNX Runtime's handle, are gone.
target_link_options(opdock_onnxruntime PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map" "LINKER:-z,nodelete")
opdock_install_target(opdock_onnxruntime lib)
opdock_install_files(include/opdock include/opdock/onnxruntime.h)
