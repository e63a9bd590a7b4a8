"""The kernel generators and their shared parts. A kernel is one loop nest, whose dataclass is built into it."""
