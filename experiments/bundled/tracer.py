"""A ray tracer with one output layer per light component, so that shadows can be removed.

Numba compiles the same functions for CUDA or for the CPU. Vectors are tuples, and y is up.
"""

import math
import os

import numba
import torch

ON_CUDA = torch.cuda.is_available() and not os.environ.get("TRACE_ON_CPU")
if ON_CUDA:
    from numba import cuda
compiled = cuda.jit(device=True) if ON_CUDA else numba.njit(fastmath=True, error_model="numpy")

BOX, BALL, CONE, CARD = range(4)
# Columns of a solid: the matrix from the world to its unit shape (12), then these.
KIND, TAPER, MATERIAL = 12, 13, 14
# Of a group of solids: its bounding sphere (4), then these.
FIRST, END, VISIBLE = 4, 5, 6
# Of a material: its tint (3) and its mean albedo (3), then these.
TEXTURE, SCALE, SHIFT, ROTATION, GLOSS, CONTRAST = range(6, 12)
# Of a view: the camera's position, right, up and forward, and the sun's direction (15), then these.
SUN_RADIUS, FIRST_GROUP, END_GROUP, GROUND, RELIEF, RELIEF_HEIGHT, HORIZON, FILL = range(15, 23)
LAYERS = {"sky": 3, "bounce": 3, "sun": 3, "unblocked": 3, "filled": 3}
LAYERS |= {"cast": 1, "attached": 1, "covered": 1}
SUN_RAYS, SKY_RAYS = 5, 3
"""For each of a pixel's four samples. A small sun needs only one."""
_FAR = 1e4


@compiled
def get_vector(row, i):
    return float(row[i]), float(row[i + 1]), float(row[i + 2])


@compiled
def dot_product(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compiled
def add_scaled(a, b, t):
    return a[0] + t * b[0], a[1] + t * b[1], a[2] + t * b[2]


@compiled
def multiply_vectors(a, b):
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@compiled
def normalize_vector(a):
    return add_scaled((0.0, 0.0, 0.0), a, 1 / math.sqrt(dot_product(a, a) + 1e-20))


@compiled
def offset_direction(axis, radius, angle, height):
    """Return the unit vector of cylindrical coordinates around `axis`."""
    u = normalize_vector((axis[2], 1e-6, -axis[0]))
    v = (
        axis[1] * u[2] - axis[2] * u[1],
        axis[2] * u[0] - axis[0] * u[2],
        axis[0] * u[1] - axis[1] * u[0],
    )
    tip = add_scaled(add_scaled((0.0, 0.0, 0.0), axis, height), u, radius * math.cos(angle))
    return normalize_vector(add_scaled(tip, v, radius * math.sin(angle)))


@compiled
def sample_texture(texture, u, v, channel):
    """Bilinear lookup, mirrored outside 0..1."""
    last = texture.shape[0] - 1.001
    x = abs(u - 2 * math.floor(u / 2 + 0.5)) * last
    y = abs(v - 2 * math.floor(v / 2 + 0.5)) * last
    i, j = int(y), int(x)
    top = texture[i, j, channel] * (j + 1 - x) + texture[i, j + 1, channel] * (x - j)
    low = texture[i + 1, j, channel] * (j + 1 - x) + texture[i + 1, j + 1, channel] * (x - j)
    return top * (i + 1 - y) + low * (y - i)


@compiled
def transform_to_local(solid, p, weight):
    return (
        dot_product(get_vector(solid, 0), p) + weight * solid[9],
        dot_product(get_vector(solid, 3), p) + weight * solid[10],
        dot_product(get_vector(solid, 6), p) + weight * solid[11],
    )


@compiled
def intersect_solid(solid, origin, direction, materials, textures):
    """Return the ray parameter of the first intersection, or `_FAR`."""
    o, d, kind = (
        transform_to_local(solid, origin, 1.0),
        transform_to_local(solid, direction, 0.0),
        solid[KIND],
    )
    if kind == CARD:
        t = -o[2] / (d[2] + 1e-12)
        p = add_scaled(o, d, t)
        if t < 0.02 or abs(p[0]) > 1 or abs(p[1]) > 1:
            return _FAR
        texture = textures[int(materials[int(solid[MATERIAL]), TEXTURE])]
        return t if sample_texture(texture, 0.5 + p[0] / 2, 0.5 - p[1] / 2, 3) > 127 else _FAR
    if kind == BALL:
        a, b = dot_product(d, d), dot_product(o, d)
        square = b * b - a * (dot_product(o, o) - 1)
        t = (-b - math.sqrt(max(square, 0.0))) / a
        return t if square > 0 and t > 0 else _FAR
    if kind == BOX:
        k = 1 / (d[0] + 1e-12), 1 / (d[1] + 1e-12), 1 / (d[2] + 1e-12)
        m = multiply_vectors(o, k)
        near = max(-m[0] - abs(k[0]), max(-m[1] - abs(k[1]), -m[2] - abs(k[2])))
        far = min(abs(k[0]) - m[0], min(abs(k[1]) - m[1], abs(k[2]) - m[2]))
        return near if 0 < near < far else _FAR
    slope = solid[TAPER]  # the radius is 1 + slope * y
    radius, rate = 1 + slope * o[1], slope * d[1]
    a = d[0] * d[0] + d[2] * d[2] - rate * rate
    b = o[0] * d[0] + o[2] * d[2] - radius * rate
    square = b * b - a * (o[0] * o[0] + o[2] * o[2] - radius * radius)
    t = (-b - math.sqrt(max(square, 0.0))) / (a + 1e-12)
    if square > 0 and t > 0 and abs(o[1] + t * d[1]) < 1:
        return t
    cap = -1.0 if d[1] > 0 else 1.0
    t = (cap - o[1]) / (d[1] + 1e-12)
    p = add_scaled(o, d, t)
    return t if t > 0 and p[0] * p[0] + p[2] * p[2] < (1 + slope * cap) ** 2 else _FAR


@compiled
def intersect_scene(view, origin, direction, visible_only, groups, solids, materials, textures):
    """Return the distance to the nearest solid, and its index or -1."""
    nearest, solid_index = _FAR, -1
    for g in range(int(view[FIRST_GROUP]), int(view[END_GROUP])):
        group = groups[g]
        offset = add_scaled(get_vector(group, 0), origin, -1.0)
        ahead = max(dot_product(offset, direction), 0.0)
        if dot_product(offset, offset) - ahead**2 > group[3] ** 2 or group[VISIBLE] < visible_only:
            continue
        for s in range(int(group[FIRST]), int(group[END])):
            t = intersect_solid(solids[s], origin, direction, materials, textures)
            if t < nearest:
                nearest, solid_index = t, s
    return nearest, solid_index


@compiled
def compute_normal(solid, point, direction):
    p, kind = transform_to_local(solid, point, 1.0), solid[KIND]
    n = p
    if kind == BOX:  # a high power rounds the edges
        n = p[0] ** 41, p[1] ** 41, p[2] ** 41
    elif kind == CONE:
        side = p[0], -solid[TAPER] * (1 + solid[TAPER] * p[1]), p[2]
        n = side if abs(p[1]) < 0.9999 else (0.0, p[1], 0.0)
    elif kind == CARD:
        n = 0.0, 0.0, -transform_to_local(solid, direction, 0.0)[2]
    world = add_scaled(
        add_scaled((0.0, 0.0, 0.0), get_vector(solid, 0), n[0]), get_vector(solid, 3), n[1]
    )
    return normalize_vector(add_scaled(world, get_vector(solid, 6), n[2]))


@compiled
def compute_clearance(view, heightmaps, p):
    """Return the height of `p` above the ground, which lies in -RELIEF_HEIGHT..0."""
    level = sample_texture(heightmaps[int(view[RELIEF])], 0.5 + p[0] / 3, 0.5 + p[2] / 3, 0)
    return p[1] - view[RELIEF_HEIGHT] * (level - 1)


@compiled
def intersect_ground(view, heightmaps, origin, direction):
    if direction[1] > -1e-4:
        return _FAR
    t = -origin[1] / direction[1]
    if view[RELIEF_HEIGHT] > 0:
        step, above = -view[RELIEF_HEIGHT] / direction[1] / 24, 1e-6
        for _ in range(26):
            here = compute_clearance(view, heightmaps, add_scaled(origin, direction, t))
            if here < 0:
                t += step * here / (above - here)
                break
            t, above = t + step, here
    p = add_scaled(origin, direction, t)
    return t if -p[2] < view[HORIZON] else _FAR


@compiled
def is_occluded_by_ground(view, heightmaps, p, direction):
    if p[1] < 0 and view[RELIEF_HEIGHT] > 0:
        for i in range(1, 11):
            t = -p[1] / max(direction[1], 0.05) * (i / 10) ** 1.5
            if compute_clearance(view, heightmaps, add_scaled(p, direction, t)) < -0.002:
                return True
    return False


@compiled
def sample_albedo(material, textures, u, v, footprint):
    texture = textures[int(material[TEXTURE])]
    color = (
        sample_texture(texture, u, v, 0),
        sample_texture(texture, u, v, 1),
        sample_texture(texture, u, v, 2),
    )
    linear = multiply_vectors(multiply_vectors(color, color), get_vector(material, 0))
    fraction = material[CONTRAST] / (1 + footprint * footprint)
    return add_scaled(
        add_scaled((0.0, 0.0, 0.0), linear, fraction / 255**2),
        get_vector(material, 3),
        1 - fraction,
    )


@compiled
def intersect_camera_ray(view, eye, ray, size, groups, solids, materials, textures, heightmaps):
    """Return the hit's distance, normal, albedo, gloss, and whether it is a billboard."""
    t, s = intersect_scene(view, eye, ray, 1, groups, solids, materials, textures)
    ground = intersect_ground(view, heightmaps, eye, ray)
    p = add_scaled(eye, ray, min(t, ground))
    if s < 0 or ground < t:
        t, material, n = ground, materials[int(view[GROUND])], (0.0, 1.0, 0.0)
        if view[RELIEF_HEIGHT] > 0:
            here = compute_clearance(view, heightmaps, p)
            dx = compute_clearance(view, heightmaps, (p[0] + 0.012, p[1], p[2])) - here
            dz = compute_clearance(view, heightmaps, (p[0], p[1], p[2] + 0.012)) - here
            n = normalize_vector((dx, 0.012, dz))
        u, v = p[0], p[2] + p[1]
    else:
        material, n = materials[int(solids[s, MATERIAL])], compute_normal(solids[s], p, ray)
        if solids[s, KIND] == CARD:
            q = transform_to_local(solids[s], p, 1.0)
            return (
                t,
                n,
                sample_albedo(material, textures, 0.5 + q[0] / 2, 0.5 - q[1] / 2, 0.0),
                0.0,
                True,
            )
        u, v = (p[0], p[2]) if abs(n[1]) > 0.8 else (p[2] if abs(n[0]) > 0.9 else p[0], -p[1])
    cos, sin = (
        material[SCALE] * math.cos(material[ROTATION]),
        material[SCALE] * math.sin(material[ROTATION]),
    )
    width = math.sqrt(
        dot_product(get_vector(view, 3), get_vector(view, 3)) / (abs(dot_product(n, ray)) + 0.02)
    )
    footprint = t * width * material[SCALE] * textures.shape[1] / size / 6
    u, v = u * cos - v * sin + material[SHIFT], u * sin + v * cos + 3.7 * material[SHIFT]
    return t, n, sample_albedo(material, textures, u, v, footprint), float(material[GLOSS]), False


@compiled
def accumulate_color(output, layer, color, weight):
    for channel in range(3):
        output[3 * layer + channel] += color[channel] * weight / 4


@compiled
def trace_pixel(output, row, column, size, view, groups, solids, materials, textures, heightmaps):
    eye, sun = get_vector(view, 0), get_vector(view, 12)
    spin = 2 * math.pi * (52.9829189 * (0.06711056 * column + 0.00583715 * row) % 1)
    sun_rays = SUN_RAYS if view[SUN_RADIUS] > 0.025 else 1
    for sample in range(4):
        x = (column + (sample + 0.5) / 4) / size * 2 - 1
        y = (row + ((sample * 2 + 1 + sample // 2 * 3) % 4 + 0.5) / 4) / size * 2 - 1
        ray = normalize_vector(
            add_scaled(
                add_scaled(get_vector(view, 9), get_vector(view, 3), x), get_vector(view, 6), -y
            )
        )
        t, n, albedo, gloss, card = intersect_camera_ray(
            view, eye, ray, size, groups, solids, materials, textures, heightmaps
        )
        if t >= _FAR:
            continue
        p = add_scaled(add_scaled(eye, ray, t), n, 0.002)
        facing = (
            0.6 if card else max(dot_product(n, sun), 0.0)
        )  # a card's picture has its own shading
        visibility = 0.0
        for i in range(sample, 4 * sun_rays if facing > 0 else 0, 4):
            spread = view[SUN_RADIUS] * math.sqrt((i + 0.5) / (4 * sun_rays))
            sample_direction = offset_direction(sun, spread, spin + 2.39996 * i, 1.0)
            if not is_occluded_by_ground(view, heightmaps, p, sample_direction):
                is_unoccluded = (
                    intersect_scene(
                        view, p, sample_direction, 0, groups, solids, materials, textures
                    )[1]
                    < 0
                )
                visibility += is_unoccluded / sun_rays
        for i in range(sample, 4 * SKY_RAYS, 4):
            fraction = (i + 0.5) / (4 * SKY_RAYS)
            sample_direction = offset_direction(
                n, math.sqrt(fraction), spin + 2.39996 * i, math.sqrt(1 - fraction)
            )
            s = intersect_scene(view, p, sample_direction, 1, groups, solids, materials, textures)[
                1
            ]
            if s < 0 and (sample_direction[1] > 0 or card):
                accumulate_color(output, 0, albedo, 1 / SKY_RAYS)
            else:
                hit_material = materials[int(view[GROUND] if s < 0 else solids[s, MATERIAL])]
                accumulate_color(
                    output,
                    1,
                    multiply_vectors(albedo, get_vector(hit_material, 3)),
                    (1.0 if s < 0 else 0.6) / SKY_RAYS,
                )
        glint = gloss * max(dot_product(n, normalize_vector(add_scaled(sun, ray, -1.0))), 0.0) ** (
            8 + 150 * gloss
        )
        direct = add_scaled((0.0, 0.0, 0.0), add_scaled(albedo, (1.0, 1.0, 1.0), glint), facing)
        accumulate_color(
            output, 0, (1.0, 1.0, 1.0), gloss * (0.03 + 0.3 * (1 + dot_product(n, ray)) ** 4)
        )
        accumulate_color(output, 2, direct, visibility)
        accumulate_color(output, 3, direct, 1.0)
        accumulate_color(output, 4, add_scaled(direct, albedo, max(view[FILL] - facing, 0.0)), 1.0)
        is_backfacing = facing < 0.12
        output[15] += 0 if is_backfacing else (1 - visibility) / 4
        output[16] += is_backfacing / 4
        output[17] += 1 / 4


if ON_CUDA:

    @cuda.jit
    def _trace_pixels(output, views, groups, solids, materials, textures, heightmaps):
        column, row, v = cuda.grid(3)
        pixel, size = output[v, row, column], output.shape[1]
        trace_pixel(
            pixel, row, column, size, views[v], groups, solids, materials, textures, heightmaps
        )

else:

    @numba.njit(parallel=True)
    def _trace_pixels(output, views, groups, solids, materials, textures, heightmaps):
        size = output.shape[1]
        for line in numba.prange(len(views) * size):
            v, row = line % len(views), line // len(views)
            for column in range(size):
                pixel, view = output[v, row, column], views[v]
                trace_pixel(
                    pixel, row, column, size, view, groups, solids, materials, textures, heightmaps
                )


def trace_scenes(size, views, *tables):
    """Return `LAYERS` as tensors (views, channels, size, size). `size` is a multiple of 8."""
    device = "cuda" if ON_CUDA else "cpu"
    output = torch.zeros(len(views), size, size, sum(LAYERS.values()), device=device)
    tensors = [torch.as_tensor(x, device=device) for x in (output, views, *tables)]
    if ON_CUDA:
        _trace_pixels[(size // 8, size // 8, len(views)), (8, 8, 1)](
            *map(cuda.as_cuda_array, tensors)
        )
        cuda.synchronize()
    else:
        _trace_pixels(*(tensor.numpy() for tensor in tensors))
    return dict(
        zip(LAYERS, output.permute(0, 3, 1, 2).split(list(LAYERS.values()), 1), strict=True)
    )
