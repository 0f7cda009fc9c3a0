"""Rules for the library's functions whose code has the right value, but not the right derivative.

Such code picks among formulas at special points, works on bits, iterates, or is Python's to call.
"""
