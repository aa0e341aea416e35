cmake_minimum_required(VERSION 3.25)
project(opdock_server LANGUAGES CXX)

find_package(opdock REQUIRED)
find_package(Threads REQUIRED)

add_executable(server server.cc)
target_compile_features(server PRIVATE cxx_std_17)
target_link_libraries(server PRIVATE opdock::opdock Threads::Threads)

# Two releases of one plugin.
opdock_add_plugin(gain_1 SOURCES gain.cc)
target_compile_definitions(gain_1 PRIVATE GAIN=2 VERSION="1.0.0")
opdock_add_plugin(gain_2 SOURCES gain.cc)
target_compile_definitions(gain_2 PRIVATE GAIN=3 VERSION="2.0.0")
