"""Found by a child process, which gets its parent's `sys.path` but none of its modules."""

import nncc.onnxruntime

nncc.onnxruntime.install()
