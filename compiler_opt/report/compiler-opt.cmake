# Written by compiler-opt shrink. Include it once, anywhere in the project. It needs CMake 3.21.
#
# Every target that clang compiles then gets the policy in saved_policy/, beside this file.
# With -DCOMPILER_OPT_STRICT=ON, the build fails where the policy would be skipped.

include_guard(GLOBAL)
find_program(COMPILER_OPT_CC compiler-opt-cc REQUIRED)
set_property(GLOBAL PROPERTY COMPILER_OPT_POLICY "${CMAKE_CURRENT_LIST_DIR}/saved_policy")

function(compiler_opt_apply folder launcher digest)
  get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    foreach(language C CXX)
      get_directory_property(compiler DIRECTORY "${folder}" DEFINITION CMAKE_${language}_COMPILER_ID)
      if(compiler MATCHES "Clang")
        # A ccache that the project has chosen stays, behind the launcher.
        get_property(cache TARGET ${target} PROPERTY ${language}_COMPILER_LAUNCHER)
        list(FILTER cache INCLUDE REGEX "(^|/)ccache$")
        set_property(TARGET ${target} PROPERTY ${language}_COMPILER_LAUNCHER "${launcher}" ${cache})
        set_property(TARGET ${target} PROPERTY ${language}_LINKER_LAUNCHER "${launcher}")
      endif()
    endforeach()
    # No code reads this. It makes the build start over when the policy changes.
    set_property(TARGET ${target} APPEND PROPERTY COMPILE_DEFINITIONS COMPILER_OPT_POLICY=${digest})
  endforeach()
  get_property(children DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    compiler_opt_apply("${child}" "${launcher}" ${digest})
  endforeach()
endfunction()

function(compiler_opt_apply_everywhere)
  get_property(policy GLOBAL PROPERTY COMPILER_OPT_POLICY)
  set(launcher "${COMPILER_OPT_CC}" "--policy_path=${policy}")
  if(COMPILER_OPT_STRICT)
    list(APPEND launcher --strict)
  endif()
  set(digests "")
  foreach(name policy.json network.npz)
    if(EXISTS "${policy}/${name}")
      set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${policy}/${name}")
      file(MD5 "${policy}/${name}" digest)
      string(APPEND digests ${digest})
    endif()
  endforeach()
  string(MD5 digest "${digests}")
  compiler_opt_apply("${CMAKE_SOURCE_DIR}" "${launcher}" ${digest})
endfunction()

# A project may set launchers of its own later on, so this waits until all targets are defined.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL compiler_opt_apply_everywhere)
