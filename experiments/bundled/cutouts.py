"""Segment a photo's subject with the encoder's features and GrabCut."""

import cv2
import numpy as np
import torch
from torch.nn import functional as F

GRID = 24


@torch.no_grad()
def score_foreground(photo, encoder, is_person):
    """Return (GRID, GRID): each patch's dissimilarity to the border patches.

    If `is_person`, the body may cross the border, so only the upper corners count as background.
    """
    image = torch.tensor(photo, device=encoder.summary.device).permute(2, 0, 1)[None] / 255
    features = F.normalize(encoder(image, (GRID, GRID))[0, -2 * encoder.WIDTH :].flatten(1), dim=0)
    similarity = features.T @ features
    border = torch.ones(GRID, GRID, dtype=torch.bool)
    border[1:-1, 1:-1] = False
    if is_person:
        border[GRID // 2 :] = border[:, GRID // 5 : -GRID // 5] = False
    score = 1 - similarity[:, border.flatten()].topk(3).values.mean(1)
    for _ in range(2):  # an object's parts are similar, so they share their scores
        score = (12 * similarity).softmax(1) @ score
    return score.reshape(GRID, GRID).cpu().numpy()


def segment_foreground(photo, score, face_center=None):
    """Return a uint8 alpha, empty if no foreground is found. `face_center` is (column, row)."""
    score = cv2.resize(score, photo.shape[1::-1])
    levels = cv2.normalize(score, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    initial_mask = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1]
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13))
    labels = np.where(initial_mask, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
    labels[cv2.erode(initial_mask, kernel, iterations=2) > 0] = cv2.GC_FGD
    labels[cv2.dilate(initial_mask, kernel) == 0] = cv2.GC_BGD
    if face_center is not None:
        cv2.circle(labels, np.int32(face_center), min(photo.shape[:2]) // 12, cv2.GC_FGD, -1)
    if not 0.01 < (labels & 1).mean() < 0.99:  # GrabCut needs samples of both classes
        return np.zeros_like(initial_mask)
    cv2.setRNGSeed(0)
    cv2.grabCut(photo, labels, None, None, None, 2, cv2.GC_INIT_WITH_MASK)
    contours, _ = cv2.findContours(labels & 1, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    largest = sorted(contours, key=cv2.contourArea)[-1:]
    alpha = cv2.drawContours(np.zeros_like(initial_mask), largest, -1, 255, -1)
    return cv2.GaussianBlur(cv2.erode(alpha, np.ones((3, 3))), (0, 0), 1)


def align_cutout(photo, alpha, size):
    """Return RGBA (size, size, 4) with the subject on the lower edge; None if it is truncated."""
    left, top, width, height = cv2.boundingRect(np.uint8(alpha > 127))
    border = np.concatenate([alpha[0], alpha[:, 0], alpha[:, -1]])
    if border.mean() > 8 or min(width, height) < 60:
        return None
    scale = 0.98 * size / max(width, height)
    shift = size / 2 - scale * (left + width / 2), size - scale * (top + height)
    matrix = np.float32([[scale, 0, shift[0]], [0, scale, shift[1]]])
    return cv2.warpAffine(np.dstack([photo, alpha]), matrix, (size, size))
