"""The toolchain: finding it, its command lines, the channel and remarks."""
