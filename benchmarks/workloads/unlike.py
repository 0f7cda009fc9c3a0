"""Kernels unlike the standard ones: bytes, gathers, short and uneven loops, scans, sorts and structs."""

import math

import numpy as np

import kernelabstractions as ka

from .workload import Case, Sizes, close, integers, sample, uniform, workload

GROUP = 256


@ka.kernel
def grayscale(out, rgb):
    i, j = ka.index()
    red, green, blue = np.int32(rgb[i, j, 0]), np.int32(rgb[i, j, 1]), np.int32(rgb[i, j, 2])
    out[i, j] = (77 * red + 150 * green + 29 * blue) >> 8


GRAYSCALE = """
kernel void grayscale(global uchar *restrict out, global const uchar *restrict rgb, int n) {
    Index j = get_global_id(0), i = get_global_id(1), at = i * n + j;
    SKIP(i >= n || j >= n);
    out[at] = (77 * rgb[3 * at] + 150 * rgb[3 * at + 1] + 29 * rgb[3 * at + 2]) >> 8;
}"""


@workload(grayscale, Sizes(50, 2048, 16384), GRAYSCALE)
def _grayscale(n):
    rgb, weights = integers(256, (n, n, 3), np.uint8), np.array([77, 150, 29], np.uint16)
    args = np.zeros((n, n), np.uint8), rgb
    return Case(args, (n, n), lambda out: np.array_equal(out, rgb @ weights >> 8), (n,))


@ka.kernel
def blur(out, image):
    i, j = ka.index()
    height, width = image.shape
    total = 0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            total += image[min(max(i + di, 0), height - 1), min(max(j + dj, 0), width - 1)]
    out[i, j] = total // 9


BLUR = """
kernel void blur(global uchar *restrict out, global const uchar *restrict image, int n) {
    Index j = get_global_id(0), i = get_global_id(1);
    int total = 0;
    SKIP(i >= n || j >= n);
    for (int di = -1; di < 2; di++)
        for (int dj = -1; dj < 2; dj++)
            total += image[clamp((int)i + di, 0, n - 1) * (Index)n + clamp((int)j + dj, 0, n - 1)];
    out[i * n + j] = total / 9;
}"""


def _box_sum(image, edges):
    padded, n = np.pad(image.astype(np.int16), 1, edges), len(image)
    return sum(padded[i : i + n, j : j + n] for i in range(3) for j in range(3))


@workload(blur, Sizes(50, 2048, 16384), BLUR)
def _blur(n):
    image = integers(256, (n, n), np.uint8)
    args = np.zeros_like(image), image
    return Case(args, (n, n), lambda out: np.array_equal(out, _box_sum(image, "edge") // 9), (n,))


@ka.kernel
def life(out, cells):
    i, j = ka.index()
    height, width = cells.shape
    up, down, left, right = (i - 1) % height, (i + 1) % height, (j - 1) % width, (j + 1) % width
    near = cells[up, left] + cells[up, j] + cells[up, right] + cells[i, left] + cells[i, right]
    near += cells[down, left] + cells[down, j] + cells[down, right]
    out[i, j] = near == 3 or (near == 2 and cells[i, j] == 1)


LIFE = """
kernel void life(global uchar *restrict out, global const uchar *restrict cells, int n) {
    Index j = get_global_id(0), i = get_global_id(1);
    SKIP(i >= n || j >= n);
    Index up = (i == 0 ? n - 1 : i - 1) * n, down = (i == n - 1 ? 0 : i + 1) * n, row = i * n;
    Index left = j == 0 ? n - 1 : j - 1, right = j == n - 1 ? 0 : j + 1;
    uchar around = cells[up + left] + cells[up + j] + cells[up + right] + cells[row + left]
        + cells[row + right] + cells[down + left] + cells[down + j] + cells[down + right];
    out[row + j] = around == 3 || (around == 2 && cells[row + j] == 1);
}"""


@workload(life, Sizes(50, 2000, 16000), LIFE)
def _life(n):
    cells = integers(2, (n, n), np.uint8)

    def check(out):
        near = _box_sum(cells, "wrap") - cells
        return np.array_equal(out, (near == 3) | (near == 2) & (cells == 1))

    return Case((np.zeros_like(cells), cells), (n, n), check, (n,))


@ka.kernel
def lookup(out, table, where):
    i = ka.index()
    out[i] = table[where[i]]


LOOKUP = """
kernel void lookup(global float *restrict out, global const float *restrict table,
                   global const int *restrict where, int n) {
    Index i = get_global_id(0);
    SKIP(i >= n);
    out[i] = table[where[i]];
}"""


@workload(lookup, Sizes(1000, 2**22, 2**27), LOOKUP)
def _lookup(n):
    table, where = uniform(2**16), integers(2**16, n, np.int32)
    args = np.zeros(n, np.float32), table, where
    return Case(args, (n,), lambda out: np.array_equal(out, table[where]), (n,))


@ka.kernel
def sparse_product(out, starts, columns, values, x):
    i = ka.index()
    total = np.float32(0)
    for k in range(starts[i], starts[i + 1]):
        total += values[k] * x[columns[k]]
    out[i] = total


SPARSE_PRODUCT = """
kernel void sparse_product(global float *restrict out, global const int *restrict starts,
                           global const int *restrict columns, global const float *restrict values,
                           global const float *restrict x, int n) {
    Index i = get_global_id(0);
    SKIP(i >= n);
    float total = 0;
    for (int k = starts[i]; k < starts[i + 1]; k++) total += values[k] * x[columns[k]];
    out[i] = total;
}"""


@workload(sparse_product, Sizes(300, 2**18, 2**23), SPARSE_PRODUCT)
def _sparse_product(n):
    starts = np.r_[0, np.cumsum(1 + integers(24, n, np.int32))].astype(np.int32)
    columns, values, x = integers(n, starts[-1], np.int32), uniform(starts[-1]), uniform(n, 1)
    args = np.zeros_like(x), starts, columns, values, x
    return Case(args, (n,), lambda out: close(out, np.add.reduceat(values * x[columns], starts[:-1])), (n,))


@ka.kernel
def convolve(out, signal, taps):
    i = ka.index()
    total = np.float32(0)
    for k in range(len(taps)):
        total += taps[k] * signal[i + k]
    out[i] = total


CONVOLVE = """
kernel void convolve(global float *restrict out, global const float *restrict signal,
                     global const float *restrict taps, int n, int count) {
    Index i = get_global_id(0);
    SKIP(i >= n);
    float total = 0;
    for (int k = 0; k < count; k++) total += taps[k] * signal[i + k];
    out[i] = total;
}"""


@workload(convolve, Sizes(1000, 2**22, 2**27), CONVOLVE)
def _convolve(n):
    signal, taps = uniform(n + 6), uniform(7, 1)
    args = np.zeros(n, np.float32), signal, taps
    return Case(args, (n,), lambda out: close(out, np.correlate(signal, taps)), (n, len(taps)))


@ka.kernel
def haversine(out, latitude, longitude):
    i = ka.index()
    north, east = math.sin((latitude[i] - 0.8) / 2), math.sin((longitude[i] - 0.1) / 2)
    out[i] = 2 * math.asin(math.sqrt(north * north + 0.6967 * math.cos(latitude[i]) * east * east))


HAVERSINE = """
kernel void haversine(global float *restrict out, global const float *restrict latitude,
                      global const float *restrict longitude, int n) {
    Index i = get_global_id(0);
    SKIP(i >= n);
    float north = sin((latitude[i] - 0.8f) / 2), east = sin((longitude[i] - 0.1f) / 2);
    out[i] = 2 * asin(sqrt(north * north + 0.6967f * cos(latitude[i]) * east * east));
}"""


@workload(haversine, Sizes(1000, 2**21, 2**27), HAVERSINE)
def _haversine(n):
    latitude, longitude = 2 * uniform(n) - 0.5, 4 * uniform(n, 1) - 2

    def check(out):
        north, east = np.sin((latitude - 0.8) / 2), np.sin((longitude - 0.1) / 2)
        return close(out, 2 * np.arcsin(np.sqrt(north**2 + 0.6967 * np.cos(latitude) * east**2)))

    return Case((np.zeros_like(latitude), latitude, longitude), (n,), check, (n,))


def _collatz_steps(value):
    steps = 0
    while value != 1:
        value = value // 2 if value % 2 == 0 else 3 * value + 1
        steps += 1
    return steps


@ka.kernel
def collatz(out):
    i = ka.index()
    out[i] = _collatz_steps(i + 1)


COLLATZ = """
kernel void collatz(global int *restrict out, int n) {
    Index i = get_global_id(0);
    int steps = 0;
    SKIP(i >= n);
    for (ulong value = i + 1; value != 1; steps++) value = value % 2 == 0 ? value / 2 : 3 * value + 1;
    out[i] = steps;
}"""


@workload(collatz, Sizes(300, 2**18, 2**24), COLLATZ)
def _collatz(n):
    def check(out):
        return all(out[i] == _collatz_steps(int(i) + 1) for i in sample(n, 300))

    return Case((np.zeros(n, np.int32),), (n,), check, (n,))


@ka.kernel
def bisect(out, edges, values):
    i = ka.index()
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) // 2
        if edges[middle] < values[i]:
            low = middle + 1
        else:
            high = middle
    out[i] = low


BISECT = """
kernel void bisect(global int *restrict out, global const float *restrict edges,
                   global const float *restrict values, int n, int count) {
    Index i = get_global_id(0);
    int low = 0, high = count;
    SKIP(i >= n);
    while (low < high) {
        int middle = (low + high) >> 1;
        if (edges[middle] < values[i]) low = middle + 1; else high = middle;
    }
    out[i] = low;
}"""


@workload(bisect, Sizes(1000, 2**20, 2**26), BISECT)
def _bisect(n):
    edges, values = np.sort(uniform(5000)), uniform(n, 1)
    args = np.zeros(n, np.int32), edges, values
    return Case(args, (n,), lambda out: np.array_equal(out, edges.searchsorted(values)), (n, len(edges)))


@ka.kernel
def nearest(out, points, centres):
    i = ka.index()
    best, least = 0, math.inf
    for k in range(len(centres)):
        distance = (points[i, 0] - centres[k, 0]) ** 2 + (points[i, 1] - centres[k, 1]) ** 2
        if distance < least:
            best, least = k, distance
    out[i] = best


NEAREST = """
kernel void nearest(global int *restrict out, global const double *restrict points,
                    global const double *restrict centres, int n, int count) {
    Index i = get_global_id(0);
    int best = 0;
    SKIP(i >= n);
    double least = INFINITY;
    for (int k = 0; k < count; k++) {
        double dx = points[2 * i] - centres[2 * k], dy = points[2 * i + 1] - centres[2 * k + 1];
        double squared = dx * dx + dy * dy;
        if (squared < least) { best = k; least = squared; }
    }
    out[i] = best;
}"""


@workload(nearest, Sizes(1000, 2**20, 2**25), NEAREST)
def _nearest(n):
    points, centres, some = uniform((n, 2)).astype(float), uniform((24, 2), 1).astype(float), sample(n, 5000)

    def check(out):
        return np.array_equal(out[some], ((points[some, None] - centres) ** 2).sum(2).argmin(1))

    return Case((np.zeros(n, np.int32), points, centres), (n,), check, (n, len(centres)))


@ka.kernel
def prefix_sum(out, a):
    i, at = ka.index(), ka.index(ka.Local)
    sums = ka.localmem(GROUP, np.int32)
    total = a[i]
    distance = 1
    while distance < GROUP:
        sums[at] = total
        ka.barrier()
        if at >= distance:
            total += sums[at - distance]
        ka.barrier()
        distance *= 2
    out[i] = total


PREFIX_SUM = """
kernel void prefix_sum(global int *restrict out, global const int *restrict a) {
    Index i = get_global_id(0), at = get_local_id(0);
    int total = a[i];
    local int sums[256];
    for (int gap = 1; gap < 256; gap *= 2) {
        sums[at] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (at >= gap) total += sums[at - gap];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[i] = total;
}"""


def _by_group(n, expect):
    a = integers(10**6, n, np.int32)

    def check(out):
        return np.array_equal(out, expect(a.reshape(-1, GROUP), axis=1).ravel())

    return Case((np.zeros_like(a), a), (n,), check, (), (GROUP,))


@workload(prefix_sum, Sizes(512, 2**22, 2**27), PREFIX_SUM)
def _prefix_sum(n):
    return _by_group(n, np.cumsum)


@ka.kernel
def bitonic_sort(out, a):
    i, at = ka.index(), ka.index(ka.Local)
    keys = ka.localmem(GROUP, np.int32)
    key = a[i]
    size = 2
    while size <= GROUP:
        gap = size // 2
        while gap > 0:
            keys[at] = key
            ka.barrier()
            other = keys[at ^ gap]
            key = min(key, other) if (at & size == 0) == (at & gap == 0) else max(key, other)
            ka.barrier()
            gap //= 2
        size *= 2
    out[i] = key


BITONIC_SORT = """
kernel void bitonic_sort(global int *restrict out, global const int *restrict a) {
    Index i = get_global_id(0), at = get_local_id(0);
    int key = a[i];
    local int keys[256];
    for (int size = 2; size <= 256; size *= 2)
        for (int gap = size / 2; gap > 0; gap /= 2) {
            keys[at] = key;
            barrier(CLK_LOCAL_MEM_FENCE);
            int other = keys[at ^ gap];
            key = ((at & size) == 0) == ((at & gap) == 0) ? min(key, other) : max(key, other);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    out[i] = key;
}"""


@workload(bitonic_sort, Sizes(512, 2**20, 2**26), BITONIC_SORT)
def _bitonic_sort(n):
    return _by_group(n, np.sort)


@ka.kernel
def bounce(out, balls, dt):
    i = ka.index()
    ball = balls[i]
    height, speed = ball["height"] + ball["speed"] * dt, ball["speed"] - 9.8 * dt
    if height < 0:
        height, speed = -height, -speed * ball["spring"]
    out[i]["height"], out[i]["speed"], out[i]["spring"] = height, speed, ball["spring"]


BOUNCE = """
typedef struct { float height, speed, spring; } Ball;
kernel void bounce(global Ball *restrict out, global const Ball *restrict balls, float dt, int n) {
    Index i = get_global_id(0);
    SKIP(i >= n);
    Ball ball = balls[i];
    float height = ball.height + ball.speed * dt, speed = ball.speed - 9.8f * dt;
    if (height < 0) { height = -height; speed = -speed * ball.spring; }
    out[i].height = height;
    out[i].speed = speed;
    out[i].spring = ball.spring;
}"""


@workload(bounce, Sizes(1000, 2**20, 2**26), BOUNCE)
def _bounce(n):
    fields, dt = uniform((n, 3)) - np.float32([0, 0.5, 0]), np.float32(0.5)
    balls = fields.view([(name, np.float32) for name in ("height", "speed", "spring")]).ravel()

    def check(out):
        height, speed = balls["height"] + balls["speed"] * dt, balls["speed"] - 9.8 * dt
        speed = np.where(height < 0, -speed * balls["spring"], speed)
        return close(out.view(np.float32), np.c_[abs(height), speed, balls["spring"]].ravel())

    return Case((np.zeros_like(balls), balls, dt), (n,), check, (n,))
