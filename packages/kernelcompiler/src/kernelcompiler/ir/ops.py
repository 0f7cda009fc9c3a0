"""The pure operations. Unless noted, the operands and the result all have one type.

No operation traps. Where one is "only defined" for some operands, the others give an arbitrary value,
which a writer must not let poison a `select` that discards it. Float operations are IEEE 754's, and
must not be contracted or reassociated unless `Kernel.fastmath`.

An operation on a short float, such as f16, is that on f32 with its result rounded. So is a cast to one from
an integer; one from f64 rounds only once. `passes.legalise` spells this out.
"""

from .types import F32, SHORT_FLOATS

ARITHMETIC = {
    "add": 2,  # integers wrap, here and below
    "sub": 2,
    "mul": 2,
    "neg": 1,
    "abs": 1,
}
INTEGER = {
    "floordiv": 2,  # Python's; the most negative int by -1 wraps; only defined for a divisor that is not 0
    "mod": 2,
    "quot": 2,  # C's; only defined where C defines them; made by passes.lower from the two above
    "rem": 2,
    "mulhi": 2,  # the high half of the double-width product
    "min": 2,
    "max": 2,
    "shl": 2,  # only defined for a count from 0 to the width less 1
    "shr": 2,  # arithmetic for signed types
    "popcount": 1,
    "clz": 1,  # the width, for 0
    "within": 3,  # within(x, low, high) is x, and promises low <= x <= high; passes.lower removes it
    # congruent(high, low, m, fits), on i64: some i64 that is congruent to the signed number of these two
    # words, modulo m read as unsigned. It is `low` unless `fits` is 0. passes.integers makes and removes it.
    "congruent": 4,
}
# Python's ints, which only the front end makes and passes.integers removes. Until then an i64 may stand for
# an integer of any size: these operations give one, a `Const` may be one, and variables and `select` pass it
# on. Comparisons, `min`, `max` and a cast to a float take it as it is. Any other use needs it to fit.
UNBOUNDED = {
    **dict.fromkeys(("int_add", "int_sub", "int_mul", "int_and", "int_or", "int_xor"), 2),
    **dict.fromkeys(("int_floordiv", "int_mod"), 2),  # only defined for a divisor that is not 0
    **dict.fromkeys(("int_shl", "int_shr"), 2),  # only defined for a count that is not negative
    "int_abs": 1,
    "int_unsigned": 1,  # the bits of an i64, read as unsigned
    "int_wrap": 1,  # the low 64 bits
    "int_fit": 1,  # the operand, which must fit
    "int_vouch": 1,  # the operand, with a promise that it fits wherever it must
}
# Whether the exact result on two i64 is one too. passes.integers makes these, and removes them.
OVERFLOW_TESTS = {"add_fits": 2, "sub_fits": 2, "mul_fits": 2}
BITWISE = {"and": 2, "or": 2, "xor": 2, "not": 1}  # on integers and bools
FLOAT = {
    "div": 2,
    "sqrt": 1,
    "fma": 3,  # always fused
    "floor": 1,
    "ceil": 1,
    "trunc": 1,
    "rint": 1,  # ties to even
    "copysign": 2,
    "hardware_exp2": 1,  # of an f32, within 2 ulp or 0 if subnormal; only for `Target.hardware_exp2`
    "hardware_saturate": 1,  # likewise: clamped to between 0 and 1, and 0 for NaN
}
# Between a short float's bits and f32, rounding ties to even: the operand's type and the result's.
CONVERSIONS = {
    **{type.from_bits: (type.unsigned, F32) for type in SHORT_FLOATS},
    **{type.to_bits: (F32, type.unsigned) for type in SHORT_FLOATS},
}
# C99's, within OpenCL's ulp bounds. passes.lower expands those that `Target.math` lacks.
MATH = {
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("erf", "erfc", "tgamma", "lgamma"), 1),
    **dict.fromkeys(("pow", "atan2", "hypot", "fmod", "remainder"), 2),
    "ldexp": 2,  # the exponent is an i32
    **dict.fromkeys(CONVERSIONS, 1),
}
COMPARISONS = {"eq": 2, "ne": 2, "lt": 2, "le": 2}  # give bool; with a NaN only ne is true; bools take eq, ne
OTHER = {
    "select": 3,  # select(bool, if true, if false)
    # To the result's type, from any type to any but bool. Integers wrap. From a float to an integer it
    # truncates, and is only defined if the result fits.
    "cast": 1,
    "bitcast": 1,  # between a float and an integer of the same size
}

ARITY = ARITHMETIC | INTEGER | BITWISE | FLOAT | MATH | COMPARISONS | OVERFLOW_TESTS | OTHER
COMMUTATIVE = frozenset(
    ("add", "mul", "mulhi", "min", "max", "and", "or", "xor", "eq", "ne", "add_fits", "mul_fits")
) | frozenset(("int_add", "int_mul", "int_and", "int_or", "int_xor"))

# What an accumulator can be combined by. On floats, "min" and "max" are those of `Extreme`.
FOLDS = ("add", "mul", "min", "max", "and", "or", "xor")

# "min" and "max" on floats store the operand only if it is less, or greater, than the element.
# "cas" compares bits, and takes (expected, new). "load" takes no operand, and "store" gives 0.
ATOMICS = ("add", "min", "max", "and", "or", "xor", "swap", "cas", "load", "store")
# Atomics that add short floats which are held as bits: one in a u16, or two side by side in a u32.
SHORT_SUMS = {type.add_bits: type for type in SHORT_FLOATS}
