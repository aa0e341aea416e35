# Against an installed opdock: cmake -B build -DCMAKE_PREFIX_PATH=$(opdock config --prefix)
cmake_minimum_required(VERSION 3.20)
project(engine CXX)

find_package(opdock REQUIRED)

add_executable(train train.cc engine.cc)
target_compile_features(train PRIVATE cxx_std_17)
target_link_libraries(train PRIVATE opdock::opdock)
