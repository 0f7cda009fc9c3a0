"""What passes and writers can learn about a kernel. An analysis leaves it as it is.

Three domains stand once each, and the analyses that use them share their rules:

- `intervals` bounds numbers, for `float_intervals`, `big_intervals`, `trip_counts` and `ranges`.
- `polynomials` is the symbolic form of an integer, for `offsets` and `ranges`.
- `variation` has strides across items, for `uniformity` and `strides`.

`liveness` and `demanded_bits` run backwards. To all of them, the result of a node that they have no rule for
may be anything, and may differ in every item.
"""
