"""Synthetic images that the photos lack: pages, whiteboards, fabrics, aerial views, micrographs.

Each draw function takes a random generator and returns sRGB (SIZE, SIZE, 3) in about 0..1.
"""

import string
from itertools import pairwise
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIZE = 512
FONTS = sorted(Path(matplotlib.get_data_path(), "fonts", "ttf").glob("DejaVuS*[!y].ttf"))


def generate_noise(rng, cells, channels=1):
    field = rng.normal(size=(cells, cells, channels)).astype(np.float32)
    return cv2.resize(field, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC).reshape(SIZE, SIZE, -1)


def blur_image(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)


def sample_color(rng, low, high, tint):
    return np.clip(rng.uniform(low, high) * np.exp(rng.normal(0, tint, 3)), 0, 1)


def convert_to_rgb8(values):
    return tuple(int(255 * value) for value in values)


def draw_text(draw, rng, box, height, fill):
    font = ImageFont.truetype(FONTS[rng.integers(len(FONTS))], int(height))
    letters = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 20)
    for top in np.arange(box[1], box[3] - height, height * rng.uniform(1.2, 1.9)):
        count = int((box[2] - box[0]) / (0.6 * height) * rng.choice([1, 1, 1, 0.6, 0]))
        draw.text((box[0], top), "".join(rng.choice(letters, count)), fill, font)


def warp_perspective(image, rng):
    corners = np.float32([[0, 0], [SIZE, 0], [SIZE, SIZE], [0, SIZE]])
    warped_corners = corners + rng.normal(0, 22, (4, 2)).astype(np.float32)
    matrix = cv2.getPerspectiveTransform(corners, warped_corners)
    desk = tuple(sample_color(rng, 0.05, 0.6, 0.25))
    border = cv2.BORDER_CONSTANT if rng.random() < 0.35 else cv2.BORDER_REFLECT
    return cv2.warpPerspective(image, matrix, (SIZE, SIZE), borderMode=border, borderValue=desk)


def draw_page(rng):
    image = Image.new(
        "RGB", (SIZE, SIZE), convert_to_rgb8(sample_color(rng, 0.5, 0.95, rng.choice([0.02, 0.06])))
    )
    draw = ImageDraw.Draw(image)
    cuts = [10, *sorted(rng.integers(30, SIZE - 30, rng.integers(0, 4))), SIZE]
    for top, bottom in pairwise(cuts):
        box = (rng.integers(5, 70), top, SIZE - rng.integers(5, 70), bottom)
        fill = convert_to_rgb8(sample_color(rng, 0.03, 0.3, rng.choice([0.03, 0.03, 0.8])))
        if rng.random() < 0.22:  # a banner or a figure
            draw.rectangle(
                box, convert_to_rgb8(sample_color(rng, 0.04, 0.7, rng.choice([0.02, 0.5])))
            )
            fill = convert_to_rgb8(sample_color(rng, 0.7, 0.95, 0.03))
        draw_text(draw, rng, box, np.exp(rng.uniform(np.log(7), np.log(50))), fill)
    return warp_perspective(np.float32(image) / 255, rng)


def draw_whiteboard(rng):
    image = np.ones((SIZE, SIZE, 3), np.float32) * sample_color(rng, 0.65, 0.95, 0.025).astype(
        np.float32
    )
    for _ in range(rng.integers(5, 40)):
        steps = cv2.GaussianBlur(rng.normal(0, 9, (60, 2)), (1, 9), 0) + rng.normal(0, 1, 2)
        line = (steps.cumsum(0) + rng.uniform(0, SIZE, 2)).astype(np.int32)
        pen = tuple(sample_color(rng, 0.1, 0.3, 0.7))
        cv2.polylines(image, [line], False, pen, int(rng.integers(1, 5)))
    return warp_perspective(image, rng)


def draw_plain(rng):
    """Return a nearly uniform surface, on which even a sharp, regular patch is a shadow."""
    shading = rng.uniform(0, 0.04) * generate_noise(rng, rng.integers(3, 20))
    grain = rng.choice([0, 0, 0.02, 0.08]) * generate_noise(rng, rng.integers(150, SIZE))
    return sample_color(rng, 0.45, 0.95, rng.choice([0.02, 0.12])) * np.exp(shading + grain)


def draw_fabric(rng):
    """Return stripes, checks, grids, dots or blobs, whose dark regions are albedo, not shadow."""
    rows, columns = np.mgrid[:SIZE, :SIZE][..., None] + rng.uniform(0, 5) * generate_noise(rng, 6)
    angle, period = rng.choice([0, rng.uniform(0, np.pi)]), np.exp(rng.uniform(2.2, 5.2))
    u, v = ((columns * np.cos(a) + rows * np.sin(a)) / period for a in (angle, angle + np.pi / 2))
    tint = rng.choice([0.02, 0.3, 0.8])
    image = np.ones((SIZE, SIZE, 3)) * sample_color(rng, 0.3, 0.95, rng.choice([0.02, tint]))
    kind = rng.integers(5)
    for _ in range(rng.integers(1, 4)):
        width, phase = rng.uniform(0.08, 0.5), rng.random()
        first, second = (u + phase) % 1 < width, (v + phase) % 1 < width
        dots = np.hypot((u + phase) % 1 - 0.5, v % 1 - 0.5) < width * 0.8
        blotches = generate_noise(rng, rng.integers(5, 40)) > rng.uniform(0.5, 1.5)
        painted = [first, first, first | second, rng.choice([dots, first ^ second]), blotches][kind]
        image = np.where(painted, sample_color(rng, 0.03, rng.choice([0.25, 0.8]), tint), image)
    return image * np.exp(rng.uniform(0.01, 0.08) * generate_noise(rng, rng.integers(90, 400)))


def draw_foliage(rng):
    """Return twigs and leaves as RGBA."""
    image = np.zeros((SIZE, SIZE, 4), np.float32)
    green, bark = (
        sample_color(rng, 0.2, 0.5, 0.25) * [0.8, 1, 0.5],
        sample_color(rng, 0.1, 0.35, 0.15),
    )
    leaf, count = np.exp(rng.uniform(1.7, 4)), rng.choice([0, 1, 2, 5, 10])

    def draw_branch(start, angle, length, width):
        end = start + length * np.array([np.sin(angle), -np.cos(angle)])
        cv2.line(image, start.astype(int), end.astype(int), (*bark, 1), max(1, int(width)))
        if length < 70:
            for _ in range(int(count * 12 / leaf + rng.random())):
                box = end + rng.normal(0, 14, 2), (leaf, leaf * 0.45), rng.uniform(0, 180)
                cv2.ellipse(image, box, (*green * rng.uniform(0.5, 1.5), 1), -1)
        for _ in range(rng.integers(2, 4) if length > 42 else 0):
            draw_branch(
                end, angle + rng.normal(0, 0.6), length * rng.uniform(0.6, 0.8), width * 0.6
            )

    draw_branch(np.array([SIZE / 2, SIZE]), 0, rng.uniform(110, 165), rng.uniform(4, 22))
    return image


def draw_aerial(rng):
    image = np.ones((SIZE, SIZE, 3), np.float32) * sample_color(rng, 0.3, 0.5, 0.15).astype(
        np.float32
    )
    angle = rng.uniform(0, 90)
    for size, count in ((220, 14), (45, rng.integers(0, 90))):  # fields, then roofs
        for _ in range(count):
            box = (tuple(rng.uniform(0, SIZE, 2)), tuple(size * rng.uniform(0.3, 1.3, 2)), angle)
            patch = np.zeros((SIZE, SIZE), np.uint8)
            cv2.fillConvexPoly(patch, cv2.boxPoints(box).astype(np.int32), 1)
            image[patch > 0] = sample_color(rng, 0.18, 0.7, 0.18)
        image *= np.exp(
            0.05 * generate_noise(rng, 40, 3) + rng.uniform(0.02, 0.1) * generate_noise(rng, 220)
        )
    for _ in range(rng.integers(1, 6)):
        ends = [tuple(map(int, rng.integers(-100, SIZE + 100, 2))) for _ in range(2)]
        cv2.line(image, *ends, tuple(sample_color(rng, 0.25, 0.7, 0.02)), int(rng.integers(4, 16)))
    return image


def draw_fluorescence(rng):
    image = np.full((SIZE, SIZE, 3), rng.uniform(0, 0.06), np.float32)
    for _ in range(rng.integers(1, 3)):
        cells = blur_image(
            (generate_noise(rng, rng.integers(6, 40)) > rng.uniform(0.4, 1.5)) * np.float32(1), 2
        )
        dye = np.ones(3) if rng.random() < 0.4 else np.eye(3)[rng.integers(3)]
        image = image + dye * cells * rng.uniform(0.3, 0.8) * np.exp(0.25 * generate_noise(rng, 90))
    return image


def render_drawing(draw_function, seed, size):
    """Return uint8 (size, size, channels), with simulated lens blur and sensor noise."""
    rng = np.random.default_rng(seed)
    image = np.float32(draw_function(rng))
    image[..., :3] *= 1 + rng.uniform(0, 0.025) * generate_noise(rng, 3)
    image = blur_image(image, rng.uniform(0.4, 1.1))
    image[..., :3] += rng.uniform(-0.006, 0.012) ** 2 / 0.012 * generate_noise(rng, SIZE)
    small = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    return (small.clip(0, 1) * 255).round().astype(np.uint8)
