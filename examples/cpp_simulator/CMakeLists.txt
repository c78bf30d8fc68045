# cmake -S . -B build -Dsoftpg_DIR="$(python -c 'import softpg; print(softpg.get_cmake_dir())')"
cmake_minimum_required(VERSION 3.20)
project(signals LANGUAGES CXX)

find_package(softpg REQUIRED)
add_executable(signals signals.cpp)
target_link_libraries(signals PRIVATE softpg::softpg)
