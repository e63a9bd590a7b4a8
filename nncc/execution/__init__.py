"""Runs compiled images, and keeps them on disk. It knows nothing of graphs or of LLVM, so a warm start is light."""
