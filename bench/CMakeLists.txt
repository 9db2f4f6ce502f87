find_package(benchmark REQUIRED)

add_executable(call_overhead call_overhead.cpp)
target_link_libraries(call_overhead PRIVATE sternway::sternway benchmark::benchmark)
sternway_warnings(call_overhead)
