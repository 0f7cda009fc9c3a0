"""A ray tracer with shadows, over a bounding-volume hierarchy of spheres."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "graphics", True, Sizes(24, 320, 3072), ("image", 1e-3), {}
F = np.float32
FAR, SUN, ZERO, ONE, HALF, AMBIENT, NUDGE = F(1e9), F(0.57735), F(0), F(1), F(0.5), F(0.1), F(1e-3)


def nearest_hit(stack, boxes, children, spheres, x, y, z, dx, dy, dz):
    """The distance and the sphere. A leaf's first child is the complement of its sphere's number."""
    best, found, depth = FAR, -1, 1
    rx, ry, rz = ONE / dx, ONE / dy, ONE / dz
    stack[0] = 0
    while depth > 0:
        depth -= 1
        node = stack[depth]
        x0, x1 = (boxes[node, 0] - x) * rx, (boxes[node, 3] - x) * rx
        y0, y1 = (boxes[node, 1] - y) * ry, (boxes[node, 4] - y) * ry
        z0, z1 = (boxes[node, 2] - z) * rz, (boxes[node, 5] - z) * rz
        enter = max(max(min(x0, x1), min(y0, y1)), max(min(z0, z1), ZERO))
        leave = min(min(max(x0, x1), max(y0, y1)), min(max(z0, z1), best))
        if enter > leave:
            continue
        if children[node, 0] >= 0:
            stack[depth], stack[depth + 1] = children[node, 1], children[node, 0]
            depth += 2
        else:
            s = -1 - children[node, 0]
            cx, cy, cz = spheres[s, 0] - x, spheres[s, 1] - y, spheres[s, 2] - z
            along = cx * dx + cy * dy + cz * dz
            inside = spheres[s, 3] * spheres[s, 3] - (cx * cx + cy * cy + cz * cz - along * along)
            if inside > 0 and NUDGE < along - np.sqrt(inside) < best:
                best, found = along - np.sqrt(inside), s
    return best, found


@ka.kernel
def render(image, boxes, children, spheres, pixel):
    row, column = ka.index()
    stack = ka.private(32, np.int32)
    dx, dy = (F(column) + HALF) * pixel - HALF, (F(row) + HALF) * pixel - HALF
    dz = ONE / np.sqrt(dx * dx + dy * dy + ONE)
    dx, dy = dx * dz, dy * dz
    distance, s = nearest_hit(stack, boxes, children, spheres, ZERO, ZERO, ZERO, dx, dy, dz)
    shade = ZERO
    if s >= 0:
        x, y, z = distance * dx, distance * dy, distance * dz
        facing = (x - spheres[s, 0] + y - spheres[s, 1] - z + spheres[s, 2]) * SUN / spheres[s, 3]
        shade = AMBIENT
        if facing > 0 and nearest_hit(stack, boxes, children, spheres, x, y, z, SUN, SUN, -SUN)[1] < 0:
            shade += facing
    image[row, column] = shade


C = """
HELPER int nearest_hit(IN(float) boxes, IN(int) children, IN(float) spheres,
        float x, float y, float z, float dx, float dy, float dz, float *distance) {
    int stack[32], found = -1, depth = 1;
    float best = 1e9f, rx = 1 / dx, ry = 1 / dy, rz = 1 / dz;
    stack[0] = 0;
    while (depth > 0) {
        int node = stack[--depth];
        global const float *box = boxes + 6 * node;
        float x0 = (box[0] - x) * rx, y0 = (box[1] - y) * ry, z0 = (box[2] - z) * rz;
        float x1 = (box[3] - x) * rx, y1 = (box[4] - y) * ry, z1 = (box[5] - z) * rz;
        float enter = fmax(fmax(fmin(x0, x1), fmin(y0, y1)), fmax(fmin(z0, z1), 0.0f));
        float leave = fmin(fmin(fmax(x0, x1), fmax(y0, y1)), fmin(fmax(z0, z1), best));
        if (enter > leave) continue;
        if (children[2 * node] >= 0) {
            stack[depth++] = children[2 * node + 1];
            stack[depth++] = children[2 * node];
        } else {
            int s = ~children[2 * node];
            float cx = spheres[4 * s] - x, cy = spheres[4 * s + 1] - y, cz = spheres[4 * s + 2] - z;
            float along = cx * dx + cy * dy + cz * dz, radius = spheres[4 * s + 3];
            float inside = radius * radius - (cx * cx + cy * cy + cz * cz - along * along);
            if (inside > 0) {
                float t = along - sqrt(inside);
                if (1e-3f < t && t < best) best = t, found = s;
            }
        }
    }
    *distance = best;
    return found;
}
kernel void render(RANGE2, OUT(float) image, IN(float) boxes, IN(int) children, IN(float) spheres,
        float pixel) {
    INDEX2(row, column)
    const float sun = 0.57735f;
    float dx = (column + 0.5f) * pixel - 0.5f, dy = (row + 0.5f) * pixel - 0.5f, t, shade = 0;
    float dz = 1 / sqrt(dx * dx + dy * dy + 1);
    dx *= dz, dy *= dz;
    int s = nearest_hit(boxes, children, spheres, 0, 0, 0, dx, dy, dz, &t);
    if (s >= 0) {
        global const float *c = spheres + 4 * s;
        float x = t * dx, y = t * dy, z = t * dz, facing = (x - c[0] + y - c[1] - z + c[2]) * sun / c[3];
        shade = 0.1f;
        if (facing > 0 && nearest_hit(boxes, children, spheres, x, y, z, sun, sun, -sun, &t) < 0)
            shade += facing;
    }
    image[row * n1 + column] = shade;
}
"""


def make(side):
    rng = np.random.default_rng(0)
    spheres = (rng.random((2000, 4)) * (3, 3, 2, 0.05) + (-1.5, -1.5, 2, 0.02)).astype(F)
    boxes, children = [], []

    def split(members):
        centres, radii = spheres[members, :3], spheres[members, 3:]
        node = len(boxes)
        boxes.append([*(centres - radii).min(0), *(centres + radii).max(0)])
        children.append([~members[0], 0])
        if len(members) > 1:
            ordered = members[centres[:, np.ptp(centres, axis=0).argmax()].argsort()]
            children[node] = [split(half) for half in np.array_split(ordered, 2)]
        return node

    split(np.arange(len(spheres)))
    tree = {"boxes": np.array(boxes, F), "children": np.array(children, np.int32)}
    return SimpleNamespace(side=side, image=np.zeros((side, side), F), spheres=spheres, **tree)


def run(launch, d):
    launch(render, (d.side, d.side), d.image, d.boxes, d.children, d.spheres, F(1 / d.side))
