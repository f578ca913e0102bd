set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A fused multiply-add must be asked for: "ordered" promises the same bits on every processor.
set(host_flags -ffp-contract=off -fno-math-errno -fno-semantic-interposition
               -Wall -Wextra -Wno-missing-field-initializers)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>")

if(ANYMUL_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  find_package(CUDAToolkit ${ANYMUL_OLDEST_CUDA} REQUIRED)
  # CMake before 3.25.2 does not know how to ask nvcc for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 20)
  list(JOIN host_flags "," joined_host_flags)
  set(cuda_flags --expt-relaxed-constexpr -Xptxas=--warn-on-spills
                 -Xcompiler=${joined_host_flags})
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
  list(TRANSFORM ANYMUL_CUDA_TARGETS PREPEND "-gencode=" OUTPUT_VARIABLE ANYMUL_GENCODE)
endif()
