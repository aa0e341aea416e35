# A project of its own, with an engine that takes its shapes and kernels from opdock:
#
#   cmake -B build -DCMAKE_PREFIX_PATH="$(opdock config --prefix)" && cmake --build build
#   build/train
cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES CXX)

find_package(opdock REQUIRED)

add_executable(train train.cc engine.cc)
target_compile_features(train PRIVATE cxx_std_17)
target_link_libraries(train PRIVATE opdock::opdock)
