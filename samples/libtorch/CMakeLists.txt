# A C++ program that runs an AOTInductor package with opdock's ops in it, and has no Python:
#
#   torch=$(python -c "import torch; print(torch.utils.cmake_prefix_path)")
#   cmake -B build -DCMAKE_PREFIX_PATH="$(opdock config --prefix);$torch" && cmake --build build
#   OPDOCK_PLUGIN_PATH=plugins build/run_package model.pt2 inputs.pt outputs.pt
cmake_minimum_required(VERSION 3.25)
project(run_package LANGUAGES CXX)

find_package(Torch REQUIRED)
find_package(opdock REQUIRED)

add_executable(run_package run_package.cc)
target_link_libraries(run_package PRIVATE torch opdock::torch)
