"""Scene objects built from primitives. Each is about one unit high and stands at the origin.

A builder takes a random generator and ``add_material(kind)``, which returns a material index.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

BOX, BALL, CONE, CARD = range(4)


class Solid(NamedTuple):
    kind: int
    center: np.ndarray
    axes: np.ndarray
    """Its columns are the unit shape's axes in the world."""
    material: int
    taper: float = 0.0


def make_solid(kind, center, half_size, material, taper=0.0):
    return Solid(
        kind, np.array(center, float), np.diag(np.array(half_size, float)), material, taper
    )


def make_rod(start, end, radius, material, kind=CONE):
    start, end = np.array(start, float), np.array(end, float)
    x, y, z = half_size = (end - start) / 2
    first = np.array([y + 1e-4, -x, 0]) / np.hypot(y + 1e-4, x)
    second = np.array([-z * first[1], z * first[0], x * first[1] - y * first[0]])
    axes = np.array([radius * first, half_size, radius * second / np.linalg.norm(second)]).T
    return Solid(kind, start + half_size, axes, material)


def make_rotation(yaw=0.0, pitch=0.0):
    c, s, cp, sp = np.cos(yaw), np.sin(yaw), np.cos(pitch), np.sin(pitch)
    return np.array([[c, s * sp, s * cp], [0, cp, -sp], [-s, c * sp, c * cp]])


def build_carton(rng, add_material):
    half_size = rng.uniform(0.12, 0.5, 3)
    return [make_solid(BOX, (0, half_size[1], 0), half_size, add_material("thing"))]


def build_bottle(rng, add_material):
    count = rng.choice([1, 3, 9])
    knots = rng.uniform(0.12, 0.3) * np.r_[1, rng.uniform(0.85, 1.3, 2), rng.uniform(0.2, 1.1, 2)]
    radii = np.interp(np.linspace(0, 4, count + 1), range(5), knots)
    body, label = add_material("thing"), add_material("thing")
    parts = []
    for i, (low, high) in enumerate(pairwise(radii)):
        half_size = (low + high) / 2, 0.502 / count, (low + high) / 2
        material = label if 0.2 < (i + 0.5) / count < 0.55 else body
        center = 0, (i + 0.5) / count, 0
        parts.append(make_solid(CONE, center, half_size, material, (high - low) / (high + low)))
    return parts


def build_lump(rng, add_material):
    material = add_material("thing" if rng.random() < 0.6 else "ground")
    radii = rng.uniform(0.15, 0.4, (rng.choice([1, 1, 3, 7]), 1)) * rng.uniform(0.7, 1.2, 3)
    positions = rng.normal(0, 0.17, (len(radii), 2))
    return [
        make_solid(BALL, (x, r[1] * rng.uniform(0.5, 1), z), r, material)
        for r, (x, z) in zip(radii, positions, strict=True)
    ]


def build_toy(rng, add_material):
    """Return a box or cone with many small attached primitives."""
    half_size, materials = (
        rng.uniform(0.1, 0.45, 3),
        [add_material("thing") for _ in range(rng.integers(1, 4))],
    )
    parts = [
        make_solid(rng.choice([BOX, BOX, CONE]), (0, half_size[1], 0), half_size, materials[0])
    ]
    for _ in range(rng.integers(5, 22)):
        position = half_size * (rng.uniform(-1.1, 1.1, 3) + np.array([0, 1.2, 0]))
        part = make_solid(
            rng.integers(3), position, rng.uniform(0.02, 0.16, 3), rng.choice(materials)
        )
        parts.append(
            part._replace(axes=make_rotation(0, rng.choice([0, 0, 1.57, 0.7])) @ part.axes)
        )
    return parts


def build_keys(rng, add_material):
    base, caps = add_material("thing"), add_material("thing")
    caps, rows, columns = rng.choice([base, base, caps]), rng.integers(2, 5), rng.integers(4, 9)
    parts = [make_solid(BOX, (0, 0.04, 0), (0.1 * columns, 0.04, 0.1 * rows), base)]
    for i, j in np.ndindex(rows, columns):
        position = 0.19 * (j - columns / 2 + 0.5), 0.1, 0.19 * (i - rows / 2 + 0.5)
        parts.append(make_solid(BOX, position, (0.075, 0.03, 0.075), caps))
    return parts


def build_table(rng, add_material):
    x, z, top, leg = *rng.uniform(0.2, 0.6, 2), rng.uniform(0.4, 0.8), rng.uniform(0.012, 0.05)
    material = add_material("thing")
    parts = [make_solid(BOX, (0, top, 0), (x * 1.1, 0.025, z * 1.1), material)]
    parts += [
        make_solid(BOX, (i * x, top / 2, j * z), (leg, top / 2, leg), material)
        for i in (-1, 1)
        for j in (-1, 1)
    ]
    for level in range(rng.choice([0, 0, 3])):
        parts.append(make_solid(BOX, (0, top + 0.15 * (level + 1), -z), (x, 0.04, 0.02), material))
    return parts


def build_frame(rng, add_material):
    """Return a fence, a scaffold or a random wire."""
    material, radius, count = add_material("thing"), rng.uniform(0.006, 0.03), rng.integers(4, 11)
    if rng.random() < 0.45:
        path = np.cumsum(np.cumsum(rng.normal(0, 0.09, (2 * count, 3)), 0) * 0.5, 0)
        path -= path.mean(0)
        path[:, 1] = radius + np.abs(path[:, 1]) * rng.choice([0.1, 0.8])
        return [make_rod(a, b, radius, material) for a, b in pairwise(path)]
    parts = []
    for z in [0] if rng.random() < 0.5 else [-0.2, 0.2]:
        top = rng.uniform(0.5, 1)
        parts += [
            make_rod((x, 0, z), (x, top, z), radius, material) for x in np.linspace(-1, 1, count)
        ]
        levels = np.linspace(top, 0.1, rng.integers(1, 5))
        parts += [make_rod((-1, y, z), (1, y, z), radius, material) for y in levels]
    return parts


def build_figure(rng, add_material):
    shirt, trousers, skin, dark = (
        add_material("thing"),
        add_material("thing"),
        add_material("skin"),
        add_material("dark"),
    )
    parts = [
        make_solid(BALL, (0, 0.67, 0), (0.125, 0.2, 0.08), shirt),
        make_solid(BALL, (0, 0.5, 0), (0.11, 0.1, 0.08), trousers),
        make_solid(BALL, (0, 0.92, 0), (0.055, 0.075, 0.06), skin),
        make_solid(BALL, (0, 0.945, -0.012), (0.06, 0.06, 0.06), dark),
    ]
    for side in (-1, 1):
        foot = np.array([side * rng.uniform(0.05, 0.2), 0.03, rng.normal(0, 0.12)])
        elbow = np.array(
            [side * rng.uniform(0.15, 0.26), rng.uniform(0.6, 0.8), rng.normal(0, 0.06)]
        )
        parts += [
            make_rod((side * 0.055, 0.52, 0), foot, 0.045, trousers)._replace(taper=-0.25),
            make_solid(BALL, foot, (0.04, 0.035, 0.08), dark),
            make_rod((side * 0.09, 0.8, 0), elbow, 0.034, shirt),
            make_rod(elbow, elbow + rng.normal((0, -0.1, 0), 0.09), 0.025, skin),
        ]
    return parts


def build_car(rng, add_material):
    body, dark = add_material("thing"), add_material("dark")
    parts = [
        make_solid(BOX, (0, 0.33, 0), (1, 0.16, 0.42), body),
        make_solid(BOX, (-0.1, 0.58, 0), (0.52, 0.11, 0.38), dark),
        make_solid(BOX, (-0.1, 0.7, 0), (0.5, 0.02, 0.38), body),
    ]
    ends = [((x, 0.18, z), (x, 0.18, 1.45 * z)) for x in (-0.62, 0.62) for z in (-0.3, 0.3)]
    return parts + [make_rod(a, b, 0.18, dark) for a, b in ends]


def build_house(rng, add_material):
    x, y, z = rng.uniform(0.5, 1.4), rng.uniform(0.4, 0.9), rng.uniform(0.3, 0.7)
    walls, glass, eaves = add_material("wall"), add_material("dark"), rng.uniform(0, 0.2)
    parts = [
        make_solid(BOX, (0, y, 0), (x, y, z), walls),
        make_solid(BOX, (0, 2 * y, 0), (x + eaves, 0.03, z + eaves), add_material("wall")),
    ]
    rows, columns = rng.integers(0, 4), rng.integers(2, 6)
    for i, j in np.ndindex(rows, columns):
        position = x * ((2 * j + 1) / columns - 1), y * (2 * i + 1) / rows, 0
        parts.append(
            make_solid(BOX, position, (0.45 * x / columns, 0.5 * y / rows, z + 0.004), glass)
        )
    if rng.random() < 0.5:
        parts.append(make_solid(BOX, (0, y, z), (x * rng.uniform(0.2, 1), 0.02, 0.25), walls))
    return parts


def build_pole(rng, add_material):
    material = add_material("thing")
    sign = make_solid(
        rng.integers(3), (0, 1.5, 0), rng.uniform(0.03, 0.2, 3), add_material("thing")
    )
    return [make_rod((0, 0, 0), (0, 1.5, 0), rng.uniform(0.01, 0.06), material), sign]


def build_tree(rng, add_material):
    card = make_solid(CARD, (0, 0.75, 0), (0.75, 0.75, 1), add_material("foliage"))
    return [
        card._replace(axes=make_rotation(yaw) @ card.axes) for yaw in (0, 1.1)[: rng.integers(1, 3)]
    ]


def build_cutout(rng, add_material):
    """Return a billboard textured with a segmented photo."""
    return [
        make_solid(CARD, (0, 0.48, 0), (rng.choice([-0.5, 0.5]), 0.5, 1), add_material("cutout"))
    ]


def build_sheet(rng, add_material):
    """Return a flat patch of another material, which casts no shadow."""
    half_size = rng.uniform(0.3, 1.5), rng.uniform(0.001, 0.006), np.exp(rng.uniform(-3, 0.3))
    kind = rng.choice(["ground", "flat", "thing", "page"], p=[0.55, 0.2, 0.15, 0.1])
    return [make_solid(rng.choice([BOX, BOX, BOX, CONE]), (0, 0, 0), half_size, add_material(kind))]


def build_slab(rng, add_material):
    return [
        make_solid(
            BOX, (0, 0.5, 0), (*np.exp(rng.uniform(-3.5, 0.7, 1)), 2, 0.02), add_material("wall")
        )
    ]
