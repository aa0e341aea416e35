# A project of its own, with a plugin that is defined in YAML and a program that calls it:
#
#   cmake -B build -DCMAKE_PREFIX_PATH="$(opdock config --prefix)" && cmake --build build
#   build/meter build/audio.so
cmake_minimum_required(VERSION 3.25)
project(audio LANGUAGES CXX)

find_package(opdock REQUIRED)

opdock_add_plugin(audio VERSION 1.0.0 YAML audio.yaml SOURCES kernels.cc)

add_executable(meter meter.cc)
target_link_libraries(meter PRIVATE audio_api)
