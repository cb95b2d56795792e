"""Makes C and C++ programs smaller than clang -Oz by learning which calls to inline."""
