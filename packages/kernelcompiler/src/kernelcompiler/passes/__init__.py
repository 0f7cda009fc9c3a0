"""IR-to-IR passes. Each returns a new kernel and leaves its input as it was.

A `pipeline` is a list of them. Every backend gets that of `shared`, then perhaps `simt`'s or `simd`'s.
"""
