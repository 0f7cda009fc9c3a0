"""Source recovery: the text of a host function, in the process that defined it and in those it is sent to.

`sources` lists the texts that may hold a function, and `syntax` finds the one that compiles to its bytecode.
`pickling` sends that text along with a kernel, and the receiver keeps it in `linecache`.
"""
