"""The detector of format 1 model files: three stages of ResNet-18 and a small decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.backbone import Attention, Head, Residual, to_channels_last


class BasicBlock(nn.Module):
    """ResNet's block, under the names that its published weights use."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                nn.Sequential(
                    nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
                )
            )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)
        return y.relu_()


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(BasicBlock(64, 64), BasicBlock(64, 64))
        self.layer2 = nn.Sequential(BasicBlock(64, 128), BasicBlock(128, 128))
        self.layer3 = nn.Sequential(BasicBlock(128, 256), BasicBlock(256, 256))

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return features at 1/4, 1/8 and 1/16 resolution."""
        x = self.conv1(to_channels_last((image - 0.45) / 0.225))
        x = F.max_pool2d(self.bn1(x), 3, 2, 1).relu_()
        return [x := layer(x) for layer in (self.layer1, self.layer2, self.layer3)]


class ResNetDetector(nn.Module):
    """Predicts per-pixel shadow logits, optionally conditioned on shadow strokes."""

    MULTIPLE = 16
    SIDE = 256
    ACCEPTS_KEEP_MARKS = False
    IS_MULTISCALE = False
    MIN_CONFIDENT_FRACTION = 0.002
    MIN_MEDIAN_LEVEL = 0.08
    WIDTHS = (32, 64, 128)

    def __init__(self) -> None:
        super().__init__()
        self.encoder = ResNet()
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * width, width, 1, bias=False), nn.BatchNorm2d(width))
            for width in self.WIDTHS
        )
        # The encoder was taught to ignore brightness, so each level also sees it directly.
        self.direct = nn.ModuleList(nn.Conv2d(8, width, 3, padding=1) for width in self.WIDTHS)
        self.blocks = nn.ModuleList(
            [
                Residual(32),
                Residual(64),
                nn.Sequential(Residual(128), Attention(128), Residual(128), Attention(128)),
            ]
        )
        self.narrow = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for width in self.WIDTHS[:-1])
        self.head = Head(32, 4, 3, padding=1)

    def forward(self, image: Tensor, encoder_input: Tensor, marks: Tensor) -> Tensor:
        """Return logits (N, 1, H, W) for sRGB (N, 3, H, W). Keep marks are ignored."""
        strokes = marks[:, :1]
        log = fields.to_log(image)
        log = log - log.mean((2, 3), keepdim=True)
        stroked = (log * strokes).sum((2, 3), keepdim=True) / (
            strokes.sum((2, 3), keepdim=True) + 1
        )
        has_strokes = strokes.amax((2, 3), keepdim=True)
        seen = torch.cat(
            [log, (log - stroked) * has_strokes, 3 * strokes, has_strokes + 0 * strokes], 1
        )
        pooled = [2 * F.avg_pool2d(to_channels_last(seen), 4)]
        pooled += [F.avg_pool2d(pooled[0], size) for size in (2, 4)]
        features = self.encoder(encoder_input)
        x = None
        for level in reversed(range(len(features))):
            here = self.lateral[level](features[level]) + self.direct[level](pooled[level])
            if x is not None:
                here = here + fields.resize_like(self.narrow[level](x), here)
            x = self.blocks[level](here.relu_())
        # The head gives a linear function of the pixel's color, so edges stay sharp at full size.
        bias, slopes = fields.resize_like(self.head(x).float().contiguous(), log).split([1, 3], 1)
        detail = log - fields.resize_like(pooled[1][:, :3].contiguous() / 2, log)
        logits = 2 * bias + 3 * (slopes * detail).sum(1, keepdim=True) - 1
        if self.training:
            return logits
        # This detector is overconfident on specks and on dark fields, as in fluorescence images.
        is_confident = (logits > 3.5).float().mean((1, 2, 3)) >= self.MIN_CONFIDENT_FRACTION
        is_confident &= image.mean(1).flatten(1).median(1).values >= self.MIN_MEDIAN_LEVEL
        return torch.where(is_confident[:, None, None, None], logits, logits.clamp(max=2))
