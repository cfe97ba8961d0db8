"""Running a frozen forest over a table.

A table goes through in blocks of rows: first find each row's leaves, then add them up or take
their median. Leaves are found without following any row down a tree. A *mask* holds one bit for
each row of a block. `condition_masks` makes a mask for every distinct split condition, and
`bitmask` uses those to divide all the rows among a tree's leaves at once. `traversal` is the plain
descent, which is quicker for a few rows and for very large trees.
"""
