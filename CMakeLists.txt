cmake_minimum_required(VERSION 3.20)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(softpg VERSION ${version} LANGUAGES CXX)

option(SOFTPG_PYTHON "Build the Python module" OFF)
option(SOFTPG_OPENMP "Use OpenMP if the compiler has it" ON)
option(SOFTPG_SANITIZE "Build with GCC's AddressSanitizer and UBSan" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD ON)  # Most of a file's time would go on headers and shared templates.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 7)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

# A fused multiply-add happens only where the source asks for one, so leftover lanes and full
# vectors round alike.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno)

if(SOFTPG_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow)
  # Traps in place of messages, and calls in place of inline checks, more than halve the build's time.
  add_compile_options(
    ${sanitizers} -D_GLIBCXX_ASSERTIONS -fsanitize-undefined-trap-on-error
    --param=asan-instrumentation-with-call-threshold=0 -fno-sanitize-address-use-after-scope)
endif()

if(SOFTPG_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()

# The folder of a Python package, or nothing. The package is not imported.
function(find_python_package name folder)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${folder} "${found}" PARENT_SCOPE)
endfunction()

# xsimd: an installed copy, or else the headers that the pythran package carries.
find_package(xsimd 13 CONFIG QUIET)
if(NOT xsimd_FOUND)
  find_package(xsimd 14 CONFIG QUIET)
endif()
if(NOT xsimd_FOUND)
  if(SOFTPG_PYTHON AND NOT XSIMD_INCLUDE_DIR)
    find_python_package(pythran pythran_folder)
  endif()
  find_path(XSIMD_INCLUDE_DIR xsimd/xsimd.hpp HINTS "${pythran_folder}" NO_CACHE REQUIRED)
  add_library(xsimd INTERFACE IMPORTED)
  target_include_directories(xsimd INTERFACE "${XSIMD_INCLUDE_DIR}")
endif()

if(SOFTPG_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()

file(GLOB shared_sources CONFIGURE_DEPENDS cpp/src/*.cpp)
add_library(softpg STATIC ${shared_sources})
add_library(softpg::softpg ALIAS softpg)
target_compile_features(softpg INTERFACE cxx_std_17)
target_include_directories(softpg PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>")
target_link_options(softpg PUBLIC ${sanitizers})
if(OpenMP_CXX_FOUND)
  target_link_libraries(softpg PRIVATE OpenMP::OpenMP_CXX)
endif()

# Each instruction set gets its own namespaces, ours and xsimd's, so that no inline function is
# shared between two of them.
file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/src/*/*.cpp)
set_source_files_properties(cpp/src/networks/networks.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
function(add_kernels name)
  add_library(kernels_${name} OBJECT ${kernel_sources})
  target_include_directories(kernels_${name} PRIVATE cpp/include cpp/src)
  target_compile_definitions(kernels_${name} PRIVATE SOFTPG_TARGET=${name} xsimd=xsimd_${name})
  target_compile_options(kernels_${name} PRIVATE -Wno-psabi ${ARGN})
  target_link_libraries(kernels_${name} PRIVATE xsimd $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
  target_sources(softpg PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wno-uninitialized -Wno-maybe-uninitialized)  # Its own intrinsics trip these.
endif()
add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mf16c)
  add_kernels(avx512 -mavx2 -mfma -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
endif()

if(SOFTPG_PYTHON)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_compile_definitions(_core PRIVATE SOFTPG_VERSION="${PROJECT_VERSION}")
  target_link_libraries(_core PRIVATE softpg)
  find_python_package(jaxlib jaxlib_folder)
  find_path(XLA_INCLUDE_DIR xla/ffi/api/ffi.h HINTS "${jaxlib_folder}/include" NO_CACHE)
  if(XLA_INCLUDE_DIR)
    target_include_directories(_core SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
  endif()
  set_source_files_properties(cpp/bindings/xla.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  install(TARGETS _core DESTINATION softpg)
  set(home softpg/)  # In a wheel, the C++ package lives inside the Python one.
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(softpgConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(cpp/softpgConfig.cmake.in softpgConfig.cmake @ONLY)
install(TARGETS softpg EXPORT softpg ARCHIVE DESTINATION ${home}lib INCLUDES DESTINATION ${home}include)
install(DIRECTORY cpp/include/ DESTINATION ${home}include)
install(EXPORT softpg NAMESPACE softpg:: FILE softpgTargets.cmake DESTINATION ${home}lib/cmake/softpg)
install(FILES ${PROJECT_BINARY_DIR}/softpgConfig.cmake ${PROJECT_BINARY_DIR}/softpgConfigVersion.cmake
        DESTINATION ${home}lib/cmake/softpg)
