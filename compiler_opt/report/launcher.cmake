# Makes COMPILER_OPT_LAUNCHER the compiler launcher of every target, in front of any ccache.
# Many projects set CMAKE_<LANG>_COMPILER_LAUNCHER themselves once they find ccache, which
# outranks the command line. So this waits until all targets are defined. It needs CMake 3.19.

function(compiler_opt_set_launcher folder)
  get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    foreach(property C_COMPILER_LAUNCHER CXX_COMPILER_LAUNCHER)
      get_property(cache TARGET ${target} PROPERTY ${property})
      list(FILTER cache INCLUDE REGEX "(^|/)ccache$")
      set_property(TARGET ${target} PROPERTY ${property} "${COMPILER_OPT_LAUNCHER}" ${cache})
    endforeach()
  endforeach()
  get_property(children DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    compiler_opt_set_launcher("${child}")
  endforeach()
endfunction()

cmake_language(DEFER CALL compiler_opt_set_launcher "${CMAKE_SOURCE_DIR}")
