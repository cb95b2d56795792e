# A device that reads, queries, edits and prints its settings with pugixml, on the same board.
cmake_minimum_required(VERSION 3.16)
project(firmware C CXX)

set(board ${CMAKE_CURRENT_SOURCE_DIR}/..)
file(GLOB headers /usr/include/newlib/c++/*)
file(GLOB runtime /usr/lib/gcc/arm-none-eabi/*/thumb/v7e-m/nofp/libgcc.a)
add_compile_options(-fno-exceptions -fno-rtti -fno-unwind-tables $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-nostdinc++>)
include_directories(${board} ${headers} ${headers}/arm-none-eabi/thumb/v7e-m/nofp)

add_library(pugixml STATIC ${board}/../src/pugixml.cpp)
target_include_directories(pugixml PUBLIC ${board}/../src)
target_compile_definitions(pugixml PUBLIC NDEBUG PUGIXML_NO_STL PUGIXML_NO_EXCEPTIONS)
add_executable(firmware main.cc ${board}/startup.c)
target_link_libraries(firmware pugixml m c_nano nosys ${runtime})
target_link_options(firmware PRIVATE -T${board}/flash.ld)
