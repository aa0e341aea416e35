cmake_minimum_required(VERSION 3.25)
project(opdock_mamba LANGUAGES CXX)

execute_process(COMMAND opdock config --prefix
  OUTPUT_VARIABLE opdock_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(opdock REQUIRED HINTS "${opdock_prefix}")

opdock_add_plugin(mamba SOURCES mamba.cc)
install(TARGETS mamba DESTINATION opdock_mamba_plugin)
