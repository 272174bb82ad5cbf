"""Draw the README's picture: four photos above their results with no mask.

The face and the page are scikit-image's, under a synthetic shadow for the face. The product and the
street are rendered, with scikit-image's textures. The model was trained on other such renders.
"""

import sys
from pathlib import Path

import cv2
import drawings
import layouts
import lighting
import numpy as np
import torch
from skimage import data
from tracer import trace_scenes

from napari_deshadow import remove_shadows, write_photo

SIZE = 320
SCENES = 3, 1


def resize_square(image):
    return cv2.resize(image, (SIZE, SIZE), interpolation=cv2.INTER_AREA)


def render_scenes(seeds):
    grounds = [np.dstack([data.gravel() // 2 + 80] * 3), np.dstack([data.brick() // 2 + 90] * 3)]
    textures_by_kind = {
        "ground": grounds,
        "photo": [data.astronaut(), data.coffee(), data.colorwheel()],
    }
    for kind in ("page", "fabric", "foliage"):
        textures_by_kind[kind] = [
            drawings.render_drawing(getattr(drawings, f"draw_{kind}"), seed, SIZE)
            for seed in range(4)
        ]
    textures_by_kind["cutout"] = textures_by_kind["foliage"]
    flat = [(kind, resize_square(x)) for kind, group in textures_by_kind.items() for x in group]
    texture_indices = {
        kind: np.flatnonzero([name == kind for name, _ in flat]) for kind in textures_by_kind
    }
    textures = np.stack([cv2.cvtColor(x, cv2.COLOR_RGB2RGBA) for _, x in flat])
    means = np.square(textures[..., :3] / 255).mean((1, 2))
    images = []
    for seed in seeds:
        generator = torch.Generator().manual_seed(seed)
        *tables, indoors = layouts.build_tables([seed], texture_indices, means)
        layers = trace_scenes(SIZE, *tables, textures, lighting.generate_heightmaps(generator))
        sky = torch.tensor([0.55, 0.72, 0.92])[:, None, None].expand(1, 3, SIZE, SIZE)
        image = lighting.shade_layers(layers, torch.tensor(indoors), sky, generator)[0, :3]
        images.append((image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy())
    return images


def draw_shadowed_face():
    face = cv2.resize(
        data.astronaut()[20:230, 120:330], (SIZE, SIZE), interpolation=cv2.INTER_CUBIC
    )
    blocked = np.zeros((SIZE, SIZE), np.float32)
    cv2.ellipse(blocked, ((40, 150), (230, 150), 25), 1, -1)
    transmittance = 1 - cv2.GaussianBlur(blocked, (0, 0), 3)[..., None] * [0.48, 0.5, 0.46]
    return (face * transmittance).round().astype(np.uint8)


if __name__ == "__main__":
    product, street = render_scenes(SCENES)
    page = np.dstack([resize_square(data.page()[:, :191])] * 3)
    photos = product, draw_shadowed_face(), street, page
    rows = photos, [remove_shadows(x, page=x is page).image for x in photos]
    padded = [
        [np.pad(x, [(3, 3), (3, 3), (0, 0)], constant_values=255) for x in row] for row in rows
    ]
    default = Path(__file__).parents[2] / "docs/images/gallery.jpg"
    write_photo(sys.argv[1] if sys.argv[1:] else default, np.vstack(list(map(np.hstack, padded))))
