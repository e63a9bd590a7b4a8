"""Plans as an object file and a C header, for programs that have neither Python nor an allocator."""
