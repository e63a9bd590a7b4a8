"""From a trace to a plan. `blocks` walks the nodes, and `layers/` has the steps for each kind of layer."""
