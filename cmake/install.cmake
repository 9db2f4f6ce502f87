include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sternway)
install(TARGETS sternway EXPORT sternway-targets)
install(DIRECTORY include/sternway TYPE INCLUDE)
install(EXPORT sternway-targets NAMESPACE sternway:: DESTINATION ${package_dir})

configure_package_config_file(cmake/sternway-config.cmake.in sternway-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(sternway-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sternway-config.cmake ${PROJECT_BINARY_DIR}/sternway-config-version.cmake
        DESTINATION ${package_dir})
