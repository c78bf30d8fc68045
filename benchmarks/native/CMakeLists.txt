cmake_minimum_required(VERSION 3.20)
project(decision LANGUAGES CXX)

find_package(softpg REQUIRED)
add_executable(decision decision.cpp)
target_compile_options(decision PRIVATE -O3 -march=native)
target_link_libraries(decision PRIVATE softpg::softpg)
