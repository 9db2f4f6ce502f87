target_sources(sternway_core PRIVATE backend.cpp)
