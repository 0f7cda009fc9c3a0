"""The passes for GPU-style devices."""

import functools

import numpy as np

import kernelabstractions as ka

from ..workloads.workload import Case, close, integers, sample, uniform
from . import gain

GROUP = 256


@ka.kernel
def multigrid(out, signal):
    """Cycles of smoothing, each from a coarser level down to the finest."""
    at, board = ka.index(ka.Local), ka.localmem(GROUP, np.float32)
    value, coarsest = signal[ka.index()], 1
    while coarsest < GROUP:
        spacing = coarsest
        while spacing > 0:
            board[at] = value
            ka.barrier()
            left, right = board[(at - spacing) % GROUP], board[(at + spacing) % GROUP]
            value += (left + right - 2 * value) / np.float32(4 * spacing)
            ka.barrier()
            spacing //= 2
        coarsest *= 2
    out[ka.index()] = value


@gain("unroll-barrier-loops", multigrid, "cuda", "nvidia")
def _multigrid():
    expected = (signal := uniform(2**22))[-GROUP:]
    for spacing in (1 << level for top in range(8) for level in range(top, -1, -1)):
        bend = np.roll(expected, spacing) + np.roll(expected, -spacing) - 2 * expected
        expected = expected + bend / (4 * spacing)
    args = np.zeros_like(signal), signal
    return Case(args, signal.shape, lambda out: close(out[-GROUP:], expected), (), (GROUP,))


@ka.kernel
def accrue(balances, deposits, lengths):
    i, balance = ka.index(), np.float32(0)
    for month in range(min(lengths[i], len(deposits))):
        balance = balance * np.float32(1.01) + deposits[month, i]
        balances[month, i] = balance


@gain("read-only", accrue, "cuda", "nvidia")
def _accrue():
    deposits = uniform((256, 2**16))
    expected = 1.01 ** np.arange(256)[::-1] @ deposits
    args = np.zeros_like(deposits), deposits, np.full(2**16, 256, np.int32)
    return Case(args, (2**16,), lambda out: close(out[-1], expected))


@ka.kernel
def hash_keys(out, text):
    i, digest = ka.index(), np.uint32(0)
    for k in range(32):
        digest = digest * np.uint32(31) + text[32 * i + k]
    out[i] = digest


@gain("alignment", hash_keys, "cuda")
def _hash_keys():
    text, rows = integers(256, 2**27, np.uint8), sample(2**22)
    expected = text.reshape(-1, 32)[rows] @ np.uint32(31) ** np.arange(32, dtype=np.uint32)[::-1]
    return Case((np.zeros(2**22, np.uint32), text), (2**22,), lambda out: (out[rows] == expected).all())


@ka.kernel
def to_upper(out, text):
    letter = text[ka.index()]
    out[ka.index()] = letter - np.uint8(32) if 97 <= letter <= 122 else letter


@gain("thread-coarsening", to_upper, "cuda", "nvidia")
def _to_upper():
    text = integers(128, 2**27, np.uint8)
    return Case((np.zeros_like(text), text), text.shape, lambda out: out.tobytes() == text.tobytes().upper())


@ka.kernel
def horner(out, x, coefficients):
    i, total = ka.index(), np.float32(0)
    for k in range(len(coefficients)):
        total = total * x[i] + coefficients[k]
    out[i] = total


@gain("thread-coarsening", horner, "pocl")
def _horner():
    x, coefficients = uniform(2**17), uniform(40, 1)
    return Case(
        (np.zeros_like(x), x, coefficients), x.shape, lambda out: close(out, np.polyval(coefficients, x))
    )


@ka.kernel
def blend(out, rows, columns):
    i, j = ka.index()
    out[i, j] = max(rows[i, j], columns[len(columns) - 1 - j, i])


@gain("group-shape", blend, "intel", "nvidia", "cuda")
def _blend():
    """Few rows, so that a GPU's threads get one item each."""
    rows, columns = uniform((256, 2048)), uniform((2048, 256), 1)
    expected = np.maximum(rows, columns[::-1].T)
    return Case((np.zeros_like(rows), rows, columns), rows.shape, lambda out: (out == expected).all())


@ka.kernel
def score_words(out, words, lengths, bigrams):
    i, score = ka.index(), np.float32(0)
    for k in range(1, lengths[i]):
        score += bigrams[words[k - 1, i], words[k, i]]
    out[i] = score


@gain("loop-versioning", score_words, "cpu", "cuda", "intel", "nvidia")
def _score_words():
    words, bigrams = integers(50, (256, 2**16), np.int32), uniform((50, 50))
    lengths = 128 + integers(128, 2**16, np.int32)
    expected = (bigrams[words[:-1], words[1:]] * (np.arange(1, 256)[:, None] < lengths)).sum(0)
    args = np.zeros(2**16, np.float32), words, lengths, bigrams
    return Case(args, lengths.shape, lambda out: close(out, expected))


@ka.kernel
def bounding_box(low, high, x, y):
    i = ka.index()
    low[0] = min(low[0], x[i])
    low[1] = min(low[1], y[i])
    high[0] = max(high[0], x[i])
    high[1] = max(high[1], y[i])


@gain("group-privatisation", bounding_box, "cuda", "nvidia")
def _bounding_box():
    x, y = 1 + integers(999, 2**22, np.int32), 2 + integers(555, 2**22, np.int32, 1)
    args = np.int32([999, 999]), np.int32([0, 0]), x, y
    return Case(args, x.shape, lambda low: list(low) == [x.min(), y.min()])


@ka.kernel
def gradient(out, height):
    i, j = ka.index()
    across, down = height[i, j + 2] - height[i, j], height[i + 2, j] - height[i, j]
    out[i, j] = across * across + down * down


@gain("no-wrap", gradient, "intel", "pocl")
@gain("widen-offsets", gradient, "intel", "pocl")
def _gradient():
    height = uniform((1026, 1026))
    expected = (height[:-2, 2:] - height[:-2, :-2]) ** 2 + (height[2:, :-2] - height[:-2, :-2]) ** 2
    return Case((np.zeros_like(expected), height), expected.shape, lambda out: close(out, expected))


@ka.kernel
def run_queue(out, arrivals):
    """The chance that a queue with room for 120 is empty, after steps at which one comes or goes."""
    i, chances = ka.index(), ka.private(121, np.float32)
    chances[0] = 1
    for step in range(len(arrivals)):
        comes, from_below = arrivals[step, i], chances[0] * (1 - arrivals[step, i])
        for length in range(120):
            here = chances[length]
            chances[length], from_below = from_below + (1 - comes) * chances[length + 1], comes * here
    out[i] = chances[0]


@gain("register-arrays", run_queue, "cuda", "nvidia")
def _run_queue():
    arrivals, at = uniform((32, 2**18)), sample(2**18)
    chances = np.eye(121, 1) * np.ones(len(at))
    for comes in arrivals[:, at]:
        chances[:120] = (
            np.vstack([(1 - comes) * chances[0], comes * chances[:119]]) + (1 - comes) * chances[1:]
        )
    return Case((np.zeros(2**18, np.float32), arrivals), (2**18,), lambda out: close(out[at], chances[0]))


@ka.kernel
def centre(out, x):
    i = ka.index()
    out[i] = x[i] - ka.group_reduce(min, x[i])


@gain("full-groups", centre, "cuda")
def _centre():
    rows = (x := uniform(2**24)).reshape(-1, GROUP)
    expected = (rows - rows.min(1, keepdims=True)).ravel()
    return Case((np.zeros_like(x), x), x.shape, lambda out: (out == expected).all(), (), (GROUP,))


@ka.kernel
def co_occurrence(counts, image):
    i, j = ka.index()
    counts[image[i, j] >> 3, image[i, j + 1] >> 3] += 1


@gain("scatter-privatisation", co_occurrence, "cuda", "nvidia")
def _co_occurrence():
    levels = (image := integers(256, (4096, 4097), np.uint8)).astype(np.int16) >> 3
    expected = np.bincount((32 * levels[:, :-1] + levels[:, 1:]).ravel())
    return Case((np.zeros((32, 32), np.int32), image), (4096, 4096), lambda out: (out.flat == expected).all())


@ka.kernel
def vertex_normals(normals, faces, areas):
    face = ka.index()
    for corner in range(3):
        normals[faces[face, corner]] += areas[face]


@gain("warp-aggregation", vertex_normals, "cuda")
def _vertex_normals():
    faces, areas = integers(2**19, (2**21, 3), np.int32), uniform((2**21, 3))
    expected = np.bincount(faces.ravel(), areas[:, 2].repeat(3))
    args = np.zeros((2**19, 3), np.float32), faces, areas
    return Case(args, (2**21,), lambda out: close(out[:, 2], expected))


@ka.kernel
def spending(totals, customers, amounts):
    i = ka.index()
    totals[customers[i]] += amounts[i]


@gain("warp-aggregation", spending, "cuda")
def _spending():
    customers, amounts = np.sort(integers(2**18, 2**23, np.int32)), uniform(2**23)
    expected = np.bincount(customers, amounts)
    return Case((np.zeros(2**18, np.float32), customers, amounts), (2**23,), lambda out: close(out, expected))


@ka.kernel
def nearest_centre(out, points, centres):
    """By the largest difference of a coordinate."""
    i, least = ka.index(), np.float32(np.inf)
    for k in range(len(centres)):
        least = min(least, max([abs(points[axis, i] - centres[k, axis]) for axis in range(12)]))
    out[i] = least


@gain("hardware-extremes", nearest_centre, "cuda")
def _nearest_centre():
    points, centres, at = uniform((12, 2**20)), uniform((64, 12), 1), sample(2**20)
    expected = abs(points[:, at] - centres[:, :, None]).max(1).min(0)
    args = np.zeros(2**20, np.float32), points, centres
    return Case(args, (2**20,), lambda out: (out[at] == expected).all())


@ka.kernel
def quietest(out, signal, skipped):
    """The least of each window's peak, for the windows of one group's channel."""
    channel, at = ka.index()
    least = np.float32(np.inf)
    for start in range(0, signal.shape[1], GROUP):
        if (start ^ channel) == skipped:
            return
        least = min(least, ka.group_reduce(max, signal[channel, start + at]))
    out[channel] = least


@gain("group-exits", quietest, "cuda", "nvidia")
def _quietest():
    expected = (signal := uniform((2048, 32 * GROUP))).reshape(2048, -1, GROUP).max(2).min(1)
    args = np.zeros(2048, np.float32), signal, 9000
    return Case(args, (2048, GROUP), lambda out: (out == expected).all(), (), (1, GROUP))


@ka.kernel
def longest_visit(out, starts, pages, seconds):
    user, longest = ka.index(), np.float32(0)
    for click in range(starts[user], starts[user + 1]):
        longest = max(longest, seconds[pages[click]])
    out[user] = longest


@gain("loop-sharing", longest_visit, "cuda")
def _longest_visit():
    starts = np.append(0, np.minimum(np.random.default_rng(0).zipf(2, 2**18), 20_000).cumsum())
    pages, seconds = integers(2**16, starts[-1], np.int64), uniform(2**16)
    expected = np.maximum.reduceat(seconds[pages], starts[:-1])
    args = np.zeros(2**18, np.float32), starts, pages, seconds
    return Case(args, (2**18,), lambda out: (out == expected).all())


@ka.kernel
def amortise(out, debts, rates):
    """What is left to pay now, of payments that fall due over the years."""
    i, worth = ka.index(), 0.0
    for year in range(len(debts)):
        worth = (worth + debts[year]) / (1 + rates[i])
    out[i] = worth


@gain("shared-reciprocals", amortise, "cuda", "nvidia")
def _amortise():
    debts, rates = uniform(100).astype(float), uniform(2**20, 1) / np.float64(10)
    expected = functools.reduce(lambda worth, debt: (worth + debt) / (1 + rates[::64]), debts, 0)
    return Case((np.zeros_like(rates), debts, rates), rates.shape, lambda out: (out[::64] == expected).all())


@ka.kernel
def best_match(out, users, items):
    user, best = ka.index(), np.float32(0)
    for item in range(len(items)):
        score = np.float32(0)
        for k in range(users.shape[1]):
            score += users[user, k] * items[item, k]
        best = max(best, score)
    out[user] = best


@gain("register-rows", best_match, "cuda", "nvidia")
def _best_match():
    users, items, at = uniform((2**17, 48)), uniform((100, 48), 1), sample(2**17)
    expected = (users[at] @ items.T).max(1)
    return Case((np.zeros(2**17, np.float32), users, items), (2**17,), lambda out: close(out[at], expected))


@ka.kernel
def pack(out, weights, worths):
    """The best worth that fits a knapsack of 90."""
    i, best = ka.index(), ka.private(91, np.int32)
    for thing in range(len(weights)):
        weight, worth = weights[thing, i], worths[thing]
        for room in range(90, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + worth)
    out[i] = best[90]


@gain("local-arrays", pack, "cuda", "nvidia")
def _pack():
    weights, worths = 1 + integers(20, (30, 2**18), np.int32), integers(99, 30, np.int32, 1)
    best = np.zeros(91, int)
    for weight, worth in zip(weights[:, -1], worths):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + worth)
    return Case((np.zeros(2**18, np.int32), weights, worths), (2**18,), lambda out: out[-1] == best[90])


@ka.kernel
def best_offer(out, wishes, prices, stock):
    buyer, best = ka.index(), np.float32(9)
    for k in range(len(wishes)):
        item = wishes[k, buyer]
        if prices[item] < 0.5:
            best = min(best, prices[item] / stock[item])
    out[buyer] = best


@gain("load-batching", best_offer, "cuda", "nvidia")
def _best_offer():
    wishes, prices, stock = integers(2**20, (256, 2**15), np.int32), uniform(2**20), 1 + uniform(2**20)
    expected = np.where(prices < 0.5, prices / stock, 9)[wishes].min(0)
    args = np.zeros(2**15, np.float32), wishes, prices, stock
    return Case(args, (2**15,), lambda out: close(out, expected))


@ka.kernel
def run_automata(out, weights, moves, texts):
    """Each item's weights say where its automaton starts, and score where it ends."""
    i = ka.index()
    own = weights[:, i].copy()
    state = np.int32(own.max())
    for text in range(texts.shape[0]):
        for line in range(texts.shape[1]):
            for k in range(texts.shape[2]):
                state = moves[state, texts[text, line, k]]
    out[i] = np.abs(own - state).min()


@gain("register-limit", run_automata, "cuda")
def _run_automata():
    weights, moves = 64 * uniform((32, 2**19)).astype(float), integers(64, (64, 2), np.int32)
    texts, rows = integers(2, (3, 10, 40), np.int32), sample(2**19)
    state = weights[:, rows].max(0).astype(int)
    for letter in texts.ravel():
        state = moves[state, letter]
    expected = np.abs(weights[:, rows] - state).min(0)
    return Case((np.zeros(2**19), weights, moves, texts), (2**19,), lambda out: close(out[rows], expected))
