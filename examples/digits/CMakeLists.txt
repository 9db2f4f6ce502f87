find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DIGITS_LIBRARIES REQUIRED IMPORTED_TARGET espeak-ng fftw3f openblas sndfile soxr)

add_library(digits_parts STATIC
  adam.cpp audio.cpp blas.cpp corpus.cpp log_mel.cpp network.cpp operators.cpp synthetic.cpp training.cpp
  transcript.cpp utterance.cpp)
target_link_libraries(digits_parts PUBLIC sternway::sternway PkgConfig::DIGITS_LIBRARIES)
target_include_directories(digits_parts PUBLIC .)
# A square root that may set errno is not vectorised.
set_source_files_properties(adam.cpp PROPERTIES COMPILE_OPTIONS -fno-math-errno)
sternway_warnings(digits_parts)

add_executable(digits main.cpp)
target_link_libraries(digits PRIVATE digits_parts CLI11::CLI11)
sternway_warnings(digits)

if(STERNWAY_TESTS)
  find_package(GTest REQUIRED)
  add_executable(digits_tests tests/recogniser_test.cpp tests/recordings_test.cpp)
  target_link_libraries(digits_tests PRIVATE digits_parts GTest::gmock GTest::gtest_main)
  sternway_warnings(digits_tests)
  add_test(NAME example.digits COMMAND digits_tests)
endif()
