cmake_minimum_required(VERSION 3.18)
project(poisson C)

find_package(Ferry 0.1 REQUIRED)
add_executable(poisson poisson.c)
target_link_libraries(poisson Ferry::OpenMP m)
