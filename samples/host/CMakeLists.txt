# A project of its own, which builds a plugin, two programs that call it, and one for mpirun:
#
#   cmake -B build -DCMAKE_PREFIX_PATH="$(opdock config --prefix)" && cmake --build build
#   build/cpp_host build/rms_norm.so
cmake_minimum_required(VERSION 3.25)
project(opdock_sample LANGUAGES C CXX)

find_package(opdock REQUIRED)

opdock_add_plugin(rms_norm SOURCES ../rms_norm/rms_norm.cc)

add_executable(cpp_host cpp_host.cc)
target_compile_features(cpp_host PRIVATE cxx_std_17)
target_link_libraries(cpp_host PRIVATE opdock::opdock)

add_executable(c_host c_host.c)
target_link_libraries(c_host PRIVATE opdock::opdock)

# cmake --build build --target ranks_host && mpirun -n 2 build/ranks_host
add_executable(ranks_host EXCLUDE_FROM_ALL ranks_host.cc)
target_compile_features(ranks_host PRIVATE cxx_std_17)
target_link_libraries(ranks_host PRIVATE opdock::opdock)
