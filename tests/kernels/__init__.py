"""The kernel runtime: the FFI handler, the cache and the host process."""
