find_package(Boost CONFIG REQUIRED)
find_package(miniz CONFIG REQUIRED)

set(formats json.cc npy.cc npy_header.cc npz.cc safetensors.cc)
list(TRANSFORM formats PREPEND "${PROJECT_SOURCE_DIR}/hosts/command/runtime/")
add_library(fuzz_targets STATIC
  archive_targets.cc equation_target.cc lock_target.cc machine_target.cc manifest_target.cc
  npy_target.cc properties_target.cc schema_targets.cc ${formats})
target_link_libraries(fuzz_targets PUBLIC opdock_loader opdock_einsum opdock::opdock
  PRIVATE opdock_json miniz::miniz)
target_compile_options(fuzz_targets PRIVATE $<$<CONFIG:Release>:-O0>)

opdock_add_test(corpus_test SOURCES corpus_test.cc LIBRARIES fuzz_targets)
target_compile_definitions(corpus_test PRIVATE CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus")

# Each folder of the corpus has a fuzzer, which only the preset `fuzz` can link.
file(GLOB parsers RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/corpus" corpus/*)
foreach(parser IN LISTS parsers)
  add_executable(fuzz_${parser} EXCLUDE_FROM_ALL entry.cc)
  target_compile_definitions(fuzz_${parser} PRIVATE OPDOCK_FUZZ_TARGET=${parser})
  target_link_libraries(fuzz_${parser} PRIVATE fuzz_targets)
  target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
endforeach()
