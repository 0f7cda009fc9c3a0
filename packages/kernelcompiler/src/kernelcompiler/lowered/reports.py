"""The layout of a queue's report buffer, in which kernels leave their errors and prints.

It starts with three U32 flags and counters. The rest is U64 words: the first error, the bell's place, then a
log of prints. A record starts with its launch's ticket and its site's number, in the two halves of one word.
"""

from .. import ir

FAILED, USED, LOST = range(3)
ERROR = 2
"""The record's first word, then the item's three ids, then the site's values."""
BELL = ERROR + 4 + ir.MAX_SITE_VALUES
"""For `Device.bell`: how many U32 lie from the buffer's start to a word in the host's memory.

The buffer itself cannot be the host's, where each failing item's atomic takes a microsecond.
"""
LOG_START = BELL + 1
LOG_WORDS = 1 << 22
WORDS = LOG_START + LOG_WORDS
"""A kernel that does not print needs only those before the log."""
END = ir.U64.max
"""Stands where a record did not fit."""
