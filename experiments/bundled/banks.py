"""Build the training banks: uint8 (N, 8, H, W) tensors of image, target, mask and ignore weight.

Nothing here reads a set that is scored. Labels of unpaired photos come from the starting detector.
"""

import threading
from collections import defaultdict
from functools import cached_property, partial
from multiprocessing.pool import Pool
from pathlib import Path

import cutouts
import cv2
import drawings
import figures
import labels
import layouts
import lighting
import numpy as np
import portraits
import torch
from images import FACE_LANDMARKS, map_threads, read_image, split_images
from sampling import build_spot_bank, convert_to_uint8
from storage import load_bank, save_bank
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.datasets.pairs import compute_pair_mask, fit_colors
from napari_deshadow.models.devices import get_training_dtype, use_precision
from napari_deshadow.models.model import Model

SIZE = 384
ALPHA_SIZE = 192
CHUNK_SIZE = 48
SRD_SHAPE = 640, 840
DRAWING_COUNTS = {
    drawings.draw_page: 400,
    drawings.draw_whiteboard: 40,
    drawings.draw_fabric: 500,
    drawings.draw_plain: 600,
    drawings.draw_aerial: 60,
    drawings.draw_fluorescence: 60,
    drawings.draw_foliage: 120,
    figures.draw_chart: 500,
    figures.draw_micrograph: 500,
}
SET_LANDMARKS = {
    "close_faces": [35.5, 46, 64.5, 46, 50, 75],
    "lit_faces": [41.5, 45, 58, 45.5, 50, 61],
}
"""Left eye, right eye and mouth, in percent of the frame, in sets that their authors aligned."""


def get_name(path: Path) -> str:
    """Return the key of `path` in faces.toml and shadows.toml."""
    parts = path.with_suffix("").parts
    return "/".join(parts[-3:] if parts[-3] in ("photos", "backgrounds") else parts[-2:])


def get_landmarks(path: Path) -> list[float] | None:
    return FACE_LANDMARKS.get(get_name(path)) or SET_LANDMARKS.get(path.parent.name)


class BankBuilder:
    """Each `build_NAME` method returns one bank. `pool` must be forked before CUDA starts."""

    def __init__(
        self, data: Path, output: Path, model: Model, pool: Pool, render_count: int
    ) -> None:
        self.data, self.output, self.model, self.pool = data, output, model, pool
        self.render_count, self.device = render_count, model.calibration.device
        self.generator = torch.Generator(self.device).manual_seed(0)

    def ensure_bank(self, name: str) -> Path:
        """Build the bank unless its file exists, and return that file's path."""
        if not (path := self.output / f"{name}.npy").exists():
            save_bank(getattr(self, f"build_{name}")(), path)
        return path

    def get_bank(self, name: str) -> Tensor:
        return load_bank(self.ensure_bank(name), self.device)

    def list_images(self, name: str) -> list[Path]:
        return split_images(self.data, name)[0]

    def stack_arrays(self, arrays: list[np.ndarray]) -> Tensor:
        stacked = torch.from_numpy(np.stack([np.atleast_3d(x) for x in arrays]))
        return stacked.to(self.device).permute(0, 3, 1, 2).contiguous()

    def read_images(self, paths: list[Path]) -> Tensor:
        return self.stack_arrays(map_threads(partial(read_image, size=(SIZE, SIZE)), paths))

    def draw_images(self, *functions) -> list[np.ndarray]:
        counts = [min(DRAWING_COUNTS[x], self.render_count) for x in functions]
        jobs = [
            (x, seed, SIZE) for x, n in zip(functions, counts, strict=True) for seed in range(n)
        ]
        return self.pool.starmap(drawings.render_drawing, jobs)

    @cached_property
    def alphas(self) -> dict[str, np.ndarray]:
        """The foreground alpha of each face and object photo."""
        if not (path := self.output / "alphas.npz").exists():
            paths = [self.data / f"{name}.jpg" for name in FACE_LANDMARKS]
            for name in ("photos/dreambooth", *SET_LANDMARKS, "clothes", "things"):
                paths += self.list_images(name)
            alphas = map_threads(partial(self._compute_alpha, lock=threading.Lock()), paths)
            with write_atomically(path) as temporary, temporary.open("wb") as file:
                np.savez(file, **dict(zip(map(get_name, paths), alphas, strict=True)))
        return dict(np.load(path))

    def _compute_alpha(self, path: Path, lock: threading.Lock) -> np.ndarray:
        image, landmarks = read_image(path, (ALPHA_SIZE,) * 2), get_landmarks(path)
        with lock:
            score = cutouts.score_foreground(image, self.model.encoder, is_person=bool(landmarks))
        center = np.reshape(landmarks, (3, 2)).mean(0) * ALPHA_SIZE / 100 if landmarks else None
        return cutouts.segment_foreground(image, score, center)

    def read_with_alpha(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        image = read_image(path)
        return image, cv2.resize(self.alphas[get_name(path)], image.shape[1::-1])

    def read_interiors(self, paths: list[Path]) -> Tensor:
        alphas = (cv2.resize(self.alphas[get_name(path)], (SIZE, SIZE)) for path in paths)
        return self.stack_arrays([cv2.erode(alpha, np.ones((7, 7))) for alpha in alphas]) > 127

    @torch.no_grad()
    def predict_logits(self, images: Tensor) -> Tensor:
        """Average the starting detector's logits over two scales, one of them mirrored."""

        def predict_view(chunk: Tensor, side: int, flipped_axes: list[int]) -> Tensor:
            image = F.interpolate(chunk / 255, side, mode="bilinear", antialias=True)
            image = image.flip(flipped_axes)
            with use_precision(self.device, get_training_dtype(self.device)):
                features = self.model.encode_for_detection(image)
                logits = self.model.detector(image, features, torch.zeros_like(image[:, :2]))
            return F.interpolate(logits.flip(flipped_axes), SIZE, mode="bilinear")

        chunks = images.split(CHUNK_SIZE)
        return torch.cat([predict_view(x, 320, []) + predict_view(x, 384, [3]) for x in chunks]) / 2

    @staticmethod
    def pack_unpaired(
        images: Tensor, mask: Tensor | None = None, ignore: Tensor | None = None
    ) -> Tensor:
        zeros = torch.zeros_like(images[:, :1])
        planes = [zeros if x is None else convert_to_uint8(x.float()) for x in (mask, ignore)]
        return torch.cat([images, images, *planes], 1)

    @cached_property
    def labelled_photos(self) -> Tensor:
        paths = self.list_images("photos")
        images = self.read_images(paths)
        outlines = self.stack_arrays(
            [labels.rasterize_labels(get_name(path), SIZE) for path in paths]
        )
        return torch.cat([images, images, outlines], 1)

    def build_photos(self) -> Tensor:
        """Everyday photos that are mostly known to be lit."""
        bank = self.labelled_photos
        return bank[bank[:, 7, ::8, ::8].float().mean((1, 2)) < 0.8 * 255]

    def build_outlined(self) -> Tensor:
        """Everyday photos with a mask of their own shadows."""
        return self.labelled_photos[self.labelled_photos[:, 6].flatten(1).amax(1) > 0]

    def build_clothes(self) -> Tensor:
        """A detection confined to the garment is a false positive. Those samples repeat."""
        paths = self.list_images("clothes")
        images, interior = self.read_images(paths), self.read_interiors(paths)
        detected = self.predict_logits(images) > -1
        covers_floor = (detected & ~interior).float().mean((2, 3), True) > 0.06
        ignore = detected * torch.where(interior, 0.7 * covers_floor, 1)
        bank = self.pack_unpaired(images, ignore=ignore)
        is_hard = (detected & (ignore == 0)).float().mean((1, 2, 3)) > 0.01
        return torch.cat([bank, *[bank[is_hard]] * 2])

    def build_lit_faces(self) -> Tensor:
        """The neck may lie in the chin's shadow, so it has a lower weight."""
        images = self.read_images(
            self.list_images("close_faces") + 6 * self.list_images("lit_faces")
        )
        is_neck = (torch.arange(SIZE, device=self.device) > 0.85 * SIZE)[:, None]
        return self.pack_unpaired(images, ignore=0.6 * is_neck.expand_as(images[:, :1]))

    def build_wide_faces(self) -> Tensor:
        images = self.read_images(self.list_images("wide_faces"))
        return self.pack_unpaired(images, ignore=0.85 * (self.predict_logits(images) > 1))

    def build_things(self) -> Tensor:
        """Objects on a board, where a confident detection beside the object is a shadow."""
        paths = self.list_images("things")
        images, interior = self.read_images(paths), self.read_interiors(paths)
        logits = self.predict_logits(images)
        ignore = (logits > -3) * torch.where(interior, 0.6, 1.0)
        return self.pack_unpaired(images, (logits > 1.5) & ~interior, ignore)

    def build_sbu(self) -> Tensor:
        """Street photos, labelled by the starting detector and by ShadowSeg's predictions."""
        paths = self.list_images("sbu")
        images = self.read_images(paths)
        votes = self.read_images([path.with_suffix(".png") for path in paths])[:, :1] / 127.5 - 1
        logits = self.predict_logits(images).clamp(-7, 7) + 2.5 * votes
        return self.pack_unpaired(images, logits > 1.5, logits > -3.5)

    def build_drawn(self) -> Tensor:
        kinds = (
            drawings.draw_whiteboard,
            drawings.draw_fabric,
            drawings.draw_plain,
            drawings.draw_aerial,
        )
        return self.pack_unpaired(
            self.stack_arrays(self.draw_images(*kinds, drawings.draw_fluorescence))
        )

    def build_pages(self) -> Tensor:
        return self.pack_unpaired(self.stack_arrays(self.draw_images(drawings.draw_page)))

    def build_figures(self) -> Tensor:
        images = self.draw_images(figures.draw_chart, figures.draw_micrograph)
        return self.pack_unpaired(self.stack_arrays(images))

    def list_grounds(self) -> list[Path]:
        return self.list_images("backgrounds/[nps]*") + self.list_images("srd/target")

    def build_grounds(self) -> Tensor:
        return self.pack_unpaired(self.read_images(self.list_grounds()))

    def sample_backdrops(self) -> Tensor:
        photos = self.labelled_photos
        return photos[torch.randint(len(photos), [CHUNK_SIZE]), :3] / 255

    def build_faces(self) -> Tensor:
        paths = [self.data / f"{name}.jpg" for name in FACE_LANDMARKS]
        paths = 4 * (paths + self.list_images("lit_faces")) + self.list_images("close_faces")
        faces = self.stack_arrays(
            [portraits.align_face(*self.read_with_alpha(x), get_landmarks(x), SIZE) for x in paths]
        )
        faces, chunks = faces[faces[:, 3].float().mean((1, 2)) > 0.15 * 255], []
        for _ in range(0, self.render_count // 3, CHUNK_SIZE):
            selected = faces[torch.randint(len(faces), [CHUNK_SIZE])] / 255
            pairs = portraits.relight_faces(selected, self.sample_backdrops(), self.generator)
            chunks.append(convert_to_uint8(pairs))
        return torch.cat(chunks)

    def collect_textures(self) -> dict[str, list[np.ndarray]]:
        """Return the renderer's textures by kind. A cutout has an alpha channel."""

        def crop_fabric(path: Path) -> np.ndarray:
            center = read_image(path, (SIZE, SIZE))[SIZE // 3 : -SIZE // 3, SIZE // 3 : -SIZE // 3]
            return cv2.copyMakeBorder(center, *[SIZE // 3] * 4, cv2.BORDER_REFLECT)

        def extract_cutout(path: Path) -> np.ndarray | None:
            return cutouts.align_cutout(*self.read_with_alpha(path), SIZE)

        read_square = partial(read_image, size=(SIZE, SIZE))
        photos, clothes = self.list_images("photos"), self.list_images("clothes")
        objects = 3 * [path for path in photos if path.parent.name == "dreambooth"]
        objects += self.list_images("things")[::2] + clothes[::6]
        self.alphas  # noqa: B018 - load before the threads read it
        return {
            "photo": map_threads(read_square, photos + clothes[::4]),
            "ground": map_threads(read_square, self.list_grounds()),
            "page": self.draw_images(drawings.draw_page),
            "fabric": self.draw_images(drawings.draw_fabric)
            + map_threads(crop_fabric, clothes[1::4]),
            "foliage": self.draw_images(drawings.draw_foliage),
            "cutout": [x for x in map_threads(extract_cutout, objects) if x is not None],
        }

    def build_renders(self) -> Tensor:
        from tracer import trace_scenes  # Numba must not start its threads before a fork

        indices, textures = defaultdict(list), []
        for kind, images in self.collect_textures().items():
            for image in images:
                indices[kind].append(len(textures))
                textures.append(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA))
        means = np.array([np.square(x[::8, ::8, :3] / 255).mean((0, 1)) for x in textures])
        texture_indices = {kind: np.array(x) for kind, x in indices.items()}
        seeds = [range(x, x + CHUNK_SIZE) for x in range(0, self.render_count, CHUNK_SIZE)]
        texture_bank = torch.from_numpy(np.stack(textures)).to(self.device)
        heightmaps = lighting.generate_heightmaps(self.generator)
        shape = len(seeds) * CHUNK_SIZE, 8, SIZE, SIZE
        bank, length = torch.empty(shape, dtype=torch.uint8, device=self.device), 0
        make_tables = partial(layouts.build_tables, texture_indices=texture_indices, means=means)
        for *tables, indoors in self.pool.imap(make_tables, seeds):
            layers = trace_scenes(SIZE, *tables, texture_bank, heightmaps)
            indoors = torch.tensor(indoors, device=self.device)
            pairs = lighting.shade_layers(layers, indoors, self.sample_backdrops(), self.generator)
            # With hardly any lit surface left, nothing shows that there is a shadow.
            pairs = pairs[pairs[:, 6:, ::8, ::8].gt(0).any(1).float().mean((1, 2)) < 0.72]
            bank[length : length + len(pairs)] = convert_to_uint8(pairs)
            length += len(pairs)
        return bank[:length]

    def build_srd(self) -> Tensor:
        """SRD's training pairs at their original size, each target fitted to its photo."""
        rows = [line.split(",") for line in (self.data / "srd/pairs.csv").read_text().splitlines()]
        bank = torch.zeros(len(rows), 8, *SRD_SHAPE, dtype=torch.uint8)

        def read_landscape(path: Path) -> np.ndarray:
            image = read_image(path)
            if len(image) > image.shape[1]:
                image = cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE)
            return cv2.resize(image, SRD_SHAPE[::-1], interpolation=cv2.INTER_CUBIC)

        def load_pair(index: int) -> None:
            image = read_landscape(self.data / "srd/shadow" / rows[index][0])
            target = read_landscape(self.data / "srd/target" / rows[index][1])
            mask = compute_pair_mask(image, target)
            sample = cv2.merge([image, fit_colors(image, target, mask), mask * np.uint8(255)])
            bank[index, :7] = torch.from_numpy(sample).permute(2, 0, 1)

        map_threads(load_pair, range(len(rows)))
        return bank

    def build_spots(self) -> Tensor:
        return build_spot_bank(self.get_bank, 1 + self.render_count // 200)
