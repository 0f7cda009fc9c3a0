"""Marking what is to be differentiated, with the nodes of `ir.derivatives`. Passes do the rest.

`variables` walks the floats in a value, `regions` marks a function's code, and `rules` that of a rule.
"""
