"""Synthetic charts and micrographs, whose dark regions are never shadows.

Each function takes a random generator and returns sRGB (SIZE, SIZE, 3) in about 0..1.
"""

import cv2
import numpy as np
from drawings import SIZE, blur_image, generate_noise, sample_color
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

_COLORMAPS = "Blues Greys Greens Oranges Purples PuBu bone viridis cividis copper tab10 Set2 Paired"


def _plot_random_data(axes, rng: np.random.Generator) -> None:
    count, colormap = rng.integers(2, 8), colormaps[rng.choice(_COLORMAPS.split())]
    colors = colormap(np.sort(rng.uniform(0.1, 1, count)))[:: rng.choice([1, -1])]
    values = rng.uniform(0.2, 1, (count, rng.integers(3, 12)))
    labels = [f"{value:.0%}" for value in values[:, 0]]
    match rng.choice(["pie", "pie", "bars", "area", "heatmap", "contours", "bubbles"]):
        case "pie":
            wedges = {"width": rng.choice([1, 1, 0.4]), "ec": rng.choice(["none", "none", "white"])}
            labels = labels if rng.random() < 0.4 else None
            axes.pie(values[:, 0], labels=labels, colors=colors, wedgeprops=wedges)
        case "bars":
            (axes.bar if rng.random() < 0.6 else axes.barh)(labels, values[:, 0], color=colors)
        case "area":
            axes.stackplot(range(values.shape[1]), values, colors=colors)
        case "heatmap":
            axes.imshow(values, colormap, aspect="auto")
        case "contours":
            axes.contourf(
                generate_noise(rng, rng.integers(3, 7))[::8, ::8, 0], count, cmap=colormap
            )
        case "bubbles":
            axes.scatter(values[:, 0], values[:, 1], 9000 * values[:, 2] ** 2, colors)


def draw_chart(rng: np.random.Generator) -> np.ndarray:
    background = np.ones(3) if rng.random() < 0.75 else sample_color(rng, 0.1, 1, 0.05)
    figure = Figure((4, 4), SIZE / 4, facecolor=tuple(background))
    for axes in figure.subplots(*rng.choice([1, 1, 1, 2], 2), squeeze=False).flat:
        _plot_random_data(axes, rng)
        axes.set_axis_on() if rng.random() < 0.6 else axes.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3] / 255


def _draw_vessels(rng: np.random.Generator) -> np.ndarray:
    """Return the density (SIZE, SIZE, 1) of a branching tree of tubes."""
    density = np.zeros((SIZE, SIZE), np.float32)
    branches = [
        (rng.uniform(0, SIZE, 2), rng.uniform(0, 2 * np.pi), rng.uniform(4, 36))
        for _ in range(rng.integers(2, 6))
    ]
    while branches:
        position, angle, width = branches.pop()
        angles = angle + rng.normal(0, 0.18, 14).cumsum()
        points = position + (np.c_[np.cos(angles), np.sin(angles)] * (6 + width / 3)).cumsum(0)
        line = np.int32([position, *points])
        cv2.polylines(density, [line], False, min(1, 0.3 + width / 20), round(width))
        if width > 5:
            branches += [
                (points[-1], angles[-1] + side * rng.uniform(0.2, 1), width * rng.uniform(0.4, 0.8))
                for side in (-1, 1)
            ]
    return blur_image(density[..., None], rng.uniform(1, 6))


def _draw_cells(rng: np.random.Generator) -> np.ndarray:
    """Return the density (SIZE, SIZE, 1) of elliptical cells with membranes and nuclei."""
    density, diameter = np.zeros((SIZE, SIZE), np.float32), np.exp(rng.uniform(2.3, 5.2))
    cytoplasm, membrane, nucleus = rng.uniform([-0.3, 0.2, 0.3], [0.7, 1, 1.2])
    for _ in range(1 + int(rng.uniform(0.05, 0.8) * (SIZE / diameter) ** 2)):
        center, angle = rng.uniform(0, SIZE, 2), rng.uniform(0, 180)
        axes = diameter * rng.uniform(0.6, 1.2, 2)
        cv2.ellipse(density, (center, axes, angle), cytoplasm, -1)
        cv2.ellipse(density, (center, axes, angle), membrane, 1 + int(diameter / 25))
        cv2.ellipse(density, (center, axes * 0.4, angle), nucleus, -1)
    return blur_image(density[..., None], rng.uniform(0.7, 1 + diameter / 25))


def _draw_tissue(rng: np.random.Generator) -> np.ndarray:
    """Return the density (SIZE, SIZE, 1) of mottled patches or of ridges."""
    field = generate_noise(rng, rng.integers(4, 30)) + 0.4 * generate_noise(rng, 50)
    field = field if rng.random() < 0.6 else 0.4 - np.abs(field)
    return (field * rng.uniform(1, 5)).clip(0, 1) * (
        1 + 0.3 * generate_noise(rng, rng.integers(60, 200))
    )


def draw_micrograph(rng: np.random.Generator) -> np.ndarray:
    """Bright-field: the background attenuated by one or two stains, by the Beer-Lambert law."""
    saturation = rng.choice([0, 1])
    image = sample_color(rng, 0.35, 0.95, saturation * rng.choice([0.05, 0.4]))
    for draw_density in rng.choice([_draw_vessels, _draw_cells, _draw_tissue], rng.integers(1, 3)):
        absorbance = rng.uniform(0.15, 1.1) * np.exp(saturation * rng.normal(0, 0.5, 3))
        image = image * np.exp(-absorbance * draw_density(rng))
    grain = rng.uniform(0.005, 0.06) * generate_noise(rng, rng.integers(60, 400))
    return image * np.exp(grain + rng.uniform(0, 0.1) * generate_noise(rng, 3))
