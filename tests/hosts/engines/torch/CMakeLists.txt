if(NOT TARGET opdock_torch)
  return()
endif()

opdock_add_plugin(torch_test_ops SOURCES ops.cc)
target_compile_options(torch_test_ops PRIVATE -O0)
add_dependencies(torch_test_ops opdock_torch)

foreach(version RANGE 1 4)
  opdock_add_plugin(torch_test_version${version} SOURCES changing.c)
  target_compile_definitions(torch_test_version${version} PRIVATE VERSION=${version})
  add_dependencies(torch_test_ops torch_test_version${version})
endforeach()

# A test builds this sample as users do. This target gives clang-tidy its compile command.
find_path(OPDOCK_TORCH_INCLUDE torch/csrc/inductor/aoti_package/model_package_loader.h)
if(OPDOCK_TORCH_INCLUDE)
  add_library(sample_libtorch OBJECT EXCLUDE_FROM_ALL
    "${PROJECT_SOURCE_DIR}/samples/libtorch/run_package.cc")
  target_include_directories(sample_libtorch SYSTEM PRIVATE "${OPDOCK_TORCH_INCLUDE}")
  target_compile_options(sample_libtorch PRIVATE -O0)
endif()
