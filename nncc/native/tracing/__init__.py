"""From a graph to what lowering needs: an exact formula for every size, under guards, and only nodes it has code for.

`tracer` walks the nodes, `control` enters branches and loops, and `decompose` turns a node into `primitives`.
"""
