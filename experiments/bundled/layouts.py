"""Random scenes as the tracer's tables: camera, sun, primitives and materials."""

import numpy as np
import primitives
from primitives import BOX, make_rotation, make_solid

# For each style: the ranges of camera pitch in degrees, of object count and of object height
# in half frames, and the sampling weight of each kind of object.
_SMALL = {
    "carton": 3,
    "bottle": 4,
    "lump": 2,
    "toy": 5,
    "keys": 1,
    "frame": 2,
    "cutout": 6,
    "tree": 1,
    "figure": 1,
    "table": 1,
}
_LARGE = {
    "figure": 5,
    "car": 4,
    "tree": 3,
    "pole": 2,
    "frame": 2,
    "table": 2,
    "house": 2,
    "cutout": 4,
    "lump": 1,
    "toy": 1,
}
_BUILT = {"house": 6, "car": 2, "tree": 2, "pole": 1, "table": 1}
STYLES = {
    "product": ((15, 75), (1, 4), (0.7, 2.0), _SMALL),
    "clutter": ((30, 80), (2, 7), (0.7, 2.0), _SMALL),
    "street": ((6, 28), (2, 12), (0.35, 1.1), _LARGE),
    "ground": ((25, 70), (0, 5), (0.5, 1.5), _LARGE),
    "town": ((3, 16), (2, 6), (0.6, 1.3), _BUILT),
    "aerial": ((55, 89), (10, 50), (0.04, 0.25), _LARGE | {"house": 6, "tree": 6, "figure": 2}),
}
STYLE_PROBABILITIES = (0.26, 0.27, 0.17, 0.1, 0.12, 0.08)
_OUT_OF_FRAME = {
    "figure": 3,
    "tree": 4,
    "slab": 3,
    "cutout": 2,
    "frame": 1,
    "pole": 1,
    "toy": 1,
    "table": 1,
}
# The kinds of texture that each kind of material is drawn from. "flat" is a uniform color.
_TEXTURES = {
    "thing": {"flat": 5, "dark": 3, "photo": 3, "fabric": 2, "ground": 2, "page": 1},
    "wall": {"flat": 3, "ground": 5},
    "product": {"sweep": 6, "flat": 2, "ground": 2, "fabric": 1},
    "clutter": {"fabric": 5, "flat": 3, "ground": 2, "sweep": 1, "page": 1, "photo": 1},
}


def _choose_weighted(rng, weights):
    probabilities = np.array(list(weights.values()), float)
    return list(weights)[rng.choice(len(probabilities), p=probabilities / probabilities.sum())]


class Layout:
    """One scene. `texture_indices` maps a kind to its textures; `means` are their mean albedos."""

    def __init__(self, seed, texture_indices, means):
        self.rng = rng = np.random.default_rng(seed)
        self.texture_indices, self.means = texture_indices, means
        self.groups, self.solids, self.materials = [], [], []
        style = rng.choice(list(STYLES), p=STYLE_PROBABILITIES)
        self.indoors = indoors = style in ("product", "clutter")
        is_eye_level = style in ("street", "town")
        degrees, counts, heights, kinds = STYLES[style]
        pitch, width = np.radians(rng.uniform(*degrees)), rng.uniform(0.2, 0.65)
        right, up, back = make_rotation(0, -pitch).T
        roll = rng.normal(0, 0.03)
        eye = np.array([0, 0.35 * heights[1] * np.cos(pitch), 0]) + back / width
        camera = [*eye, *width * (right + roll * up), *width * (up - roll * right), *-back]
        azimuth = rng.choice([-1, 1]) * rng.uniform(0.35, 1.9 if indoors else 3)
        height = np.radians(rng.uniform(18, 68))
        sun = make_rotation(azimuth, -height)[:, 2]

        count = rng.integers(counts[0], counts[1] + 1)
        for _ in range(count):
            kind, spread = _choose_weighted(rng, kinds), 0.5 if style == "product" else 1
            far = rng.uniform(-1, 1) * spread if not is_eye_level else 0.6 - rng.exponential(1.6)
            position = rng.uniform(-1, 1) * spread * (1 - min(far, 0) * width), 0, far
            # Rotate a billboard toward the sun, so that its shadow does not degenerate.
            yaw = 0.45 * np.arctan(np.tan(azimuth)) + rng.normal(0, 0.15)
            rotation = make_rotation(yaw, -0.5 * pitch) if kind == "cutout" else None
            self.add_object(kind, position, rng.uniform(*heights), rotation)
        for _ in range(rng.choice([0, 0, 1, 2, 4]) * (style != "product")):
            self.add_object("sheet", (rng.normal(0, 0.7), 0, rng.normal(0, 0.8)), 1)
        horizon = rng.uniform(2.5, 12)
        for _ in range(rng.integers(0, 5) * is_eye_level):
            position = rng.normal(0, 2.5), 0, -rng.uniform(0.6, 1) * horizon
            self.add_object(rng.choice(["house", "tree"]), position, rng.uniform(1, 2.5))
        if style != "aerial" and rng.random() < 0.22:
            wall = make_solid(
                BOX, (0, 0, 0), (9, rng.choice([0.4, 1.2, 6]), 0.05), self.add_material("wall")
            )
            self.add_group(
                [wall], (0, 0, -rng.uniform(0.5, 1.6)), make_rotation(rng.normal(0, 0.35))
            )
        hidden = rng.choice([0, 0, 1, 1, 2]) * (style != "product" or rng.random() < 0.3)
        for _ in range(max(int(hidden), int(count == 0))):
            size = rng.uniform(1, 2.8)
            position = rng.normal(0, (0.6, 0, 0.6)) + sun * rng.uniform(2.5, 5) - (0, size / 2, 0)
            rotation = make_rotation(azimuth + rng.normal(0, 0.5), -height * rng.random())
            self.add_object(
                _choose_weighted(rng, _OUT_OF_FRAME), position, size, rotation, visible=False
            )

        softness = np.exp(rng.uniform(-4.6, -2 if indoors or rng.random() < 0.15 else -3.9))
        wrinkled = rng.random() < {"clutter": 0.6, "product": 0.1}.get(style, 0.08)
        ground = self.add_material(style if indoors else "ground")
        relief = rng.integers(64), wrinkled * rng.uniform(0.03, 0.22)
        self.view = [*camera, *sun, softness, 0, len(self.groups), ground, *relief]
        self.view += [1e3 if indoors else horizon, np.sin(height) * rng.uniform(0.5, 0.9)]

    def add_material(self, kind):
        rng = self.rng
        kind = _choose_weighted(rng, _TEXTURES[kind]) if kind in _TEXTURES else kind
        texture = rng.choice(self.texture_indices.get(kind, self.texture_indices["ground"]))
        mean, contrast = self.means[texture], 1.0
        plain = {
            "flat": np.exp(
                rng.uniform(-2.6, -0.2) + rng.normal(0, rng.choice([0.05, 0.6, 1.3]), 3)
            ),
            "dark": np.exp(rng.uniform(-5, -3) + rng.normal(0, rng.choice([0.05, 0.4]), 3)),
            "sweep": rng.uniform(0.7, 0.9) * np.exp(rng.normal(0, 0.015, 3)),
            "skin": np.array([0.6, 0.36, 0.26]) * rng.uniform(0.15, 1.1),
        }
        tint = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.06, 3))
        if kind in plain:
            tint = plain[kind].clip(max=0.9) / (mean + 1e-3)
            contrast = rng.uniform(0, 0.04 if kind == "sweep" else rng.choice([0.1, 0.7]))
        elif kind == "cutout" and rng.random() < 0.35:
            tint = tint * rng.uniform(0.05, 0.4)
        scale = np.exp(rng.uniform(-1.1, 0.3))
        gloss = rng.choice([0, 0, rng.uniform(0, 0.8)]) * (kind not in ("ground", "sweep", "page"))
        angle = rng.choice([0, rng.uniform(0, 6.3)])
        row = [*tint, *(tint * mean).clip(max=0.9), texture, scale, rng.random(), angle]
        self.materials.append([*row, gloss, contrast])
        return len(self.materials) - 1

    def add_object(self, kind, position, size, rotation=None, visible=True):
        rotation = make_rotation(self.rng.uniform(0, 6.3)) if rotation is None else rotation
        self.add_group(
            getattr(primitives, f"build_{kind}")(self.rng, self.add_material),
            position,
            size * rotation,
            visible,
        )

    def add_group(self, parts, position, matrix, visible=True):
        centers = np.array([part.center for part in parts]) @ matrix.T + position
        axes = matrix @ np.array([part.axes for part in parts])
        inverses = np.linalg.inv(axes)
        shifts = -np.einsum("nij,nj->ni", inverses, centers)
        attributes = np.array([(part.kind, part.taper, part.material) for part in parts])
        axes[attributes[:, 0] == primitives.CARD, :, 2] = 0
        extents = np.linalg.norm(axes, axis=(1, 2)) * (1 + np.abs(attributes[:, 1]))
        group_center = centers.mean(0)
        radius = (np.linalg.norm(centers - group_center, axis=1) + extents).max()
        first = len(self.solids)
        self.groups.append([*group_center, radius, first, first + len(parts), visible])
        self.solids.extend(np.hstack([inverses.reshape(-1, 9), shifts, attributes]))


def build_tables(seeds, texture_indices, means):
    """Return the views, groups, solids, materials and indoor flags of one scene per seed."""
    views, groups, solids, materials, indoors = [], [], [], [], []
    for seed in seeds:
        scene = Layout(seed, texture_indices, means)
        views.append(np.array(scene.view))
        views[-1][16:19] += len(groups), len(groups), len(materials)
        groups.extend(np.array(scene.groups) + np.array([0, 0, 0, 0, 1, 1, 0]) * len(solids))
        solids.extend(np.array(scene.solids) + np.eye(15)[14] * len(materials))
        materials.extend(scene.materials)
        indoors.append(scene.indoors)
    return [np.array(x, np.float32) for x in (views, groups, solids, materials, indoors)]
