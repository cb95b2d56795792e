"""The toolchain: finding it, the channel, remarks, sizes and linking."""
