"""A narrow decoder on a vision transformer, beside a small convolutional pyramid."""

from typing import Any

import timm
import torch
from pydantic import Field
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from octseg import OctsegError, PretrainedOptions
from octseg.plugins.backbones._layers import build_conv_bn_relu, resize_features
from octseg.plugins.backbones._slim_decoder import WIDTHS, SlimDecoderBackbone
from octseg.plugins.backbones._timm import resolve_timm_weights

GRID_SIDE = 16
"""Side of the stored position embedding, in patches. It is resized to each input."""


class VitUNetOptions(PretrainedOptions):
    encoder: str = "vit_small_patch14_reg4_dinov2.lvd142m"
    """A timm VisionTransformer with a learned position embedding."""
    depth: int = Field(8, ge=4)
    """Number of transformer blocks to keep, from the first."""
    frozen_blocks: int = Field(0, ge=0)
    """Number of leading blocks that are not trained. Above 0, the patch embedding is not trained either."""
    patch_size: int = Field(16, ge=4, le=32)
    """Side of a patch in pixels. The pretrained patch embedding is resampled to it."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Spatial dropout probability before each head."""


class VitUNet(SlimDecoderBackbone):
    """The first blocks of a vision transformer, DINOv2-S by default, with the decoder of slim-unet.

    Tokens are too coarse for thin layers, so a convolutional pyramid supplies the detail. The tokens of three
    intermediate blocks are added to its levels, and those of the last block are the decoder's coarsest input.
    """

    Options = VitUNetOptions
    encoder_rate, decoder_rate = 0.05, 3.0

    def __init__(self, options: VitUNetOptions, classes: int, scales: int) -> None:
        super().__init__(options, classes, scales)
        self.encoder, self.frozen_blocks = _build_encoder(options), options.frozen_blocks
        self.multiple, token_width = options.patch_size, self.encoder.embed_dim
        self.tap_depths = [round(options.depth * quarter / 4) for quarter in (1, 2, 3, 4)]
        self.pyramid = nn.ModuleList(
            build_conv_bn_relu(in_width, width, stride=2) for in_width, width in zip((1, *WIDTHS), WIDTHS, strict=False)
        )
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Conv2d(token_width, width, 1, bias=False), nn.BatchNorm2d(width)) for width in WIDTHS[1:]
        )
        self.build_decoder([*WIDTHS[1:], token_width], classes, scales, options.dropout)

    def encode(self, x: Tensor) -> list[Tensor]:
        *intermediate, last = self._compute_token_maps(x)
        features = [self.pyramid[0](x)]
        for level, projection, tokens in zip(self.pyramid[1:], self.projections, intermediate, strict=True):
            detail = level(features[-1])
            features.append(detail + resize_features(projection(tokens), detail.shape[2:], "bilinear"))
        return [*features, last]

    def _compute_token_maps(self, x: Tensor) -> list[Tensor]:
        """Return the normalized patch tokens after each of `tap_depths` blocks, as (N, C, h, w) maps."""
        patches = self.encoder.patch_embed.proj(x)
        tokens, maps = self._embed_positions(patches), []
        for depth, block in enumerate(self.encoder.blocks, 1):
            tokens = block(tokens)
            tokens = tokens.detach() if depth <= self.frozen_blocks else tokens
            if depth in self.tap_depths:
                patch_tokens = self.encoder.norm(tokens[:, self.encoder.num_prefix_tokens :])
                maps.append(patch_tokens.unflatten(1, patches.shape[2:]).permute(0, 3, 1, 2))
        return maps

    def _embed_positions(self, patches: Tensor) -> Tensor:
        """Return the token sequence of `patches`. timm's own resizing uses antialiasing, which ONNX cannot match."""
        encoder = self.encoder
        prefix_positions, grid = encoder.pos_embed.tensor_split([-(GRID_SIDE**2)], 1)
        grid = grid.unflatten(1, (GRID_SIDE, GRID_SIDE)).permute(0, 3, 1, 2)
        tokens = (patches + resize_features(grid, patches.shape[2:], "bilinear")).flatten(2).mT
        if prefix := [token for token in (encoder.cls_token, encoder.reg_token) if token is not None]:
            prefix_tokens = torch.cat(prefix, 1) + (0 if encoder.no_embed_class else prefix_positions)
            tokens = torch.cat([prefix_tokens.expand(tokens.shape[0], -1, -1), tokens], 1)
        return encoder.norm_pre(tokens)


def _build_encoder(options: VitUNetOptions) -> VisionTransformer:
    shape = {"in_chans": 1, "patch_size": options.patch_size, "img_size": GRID_SIDE * options.patch_size}
    encoder: Any = None
    with resolve_timm_weights(options.encoder, options) as weight_kwargs:
        if options.encoder.startswith(("vit_", "deit")):
            encoder = timm.create_model(
                options.encoder, bool(weight_kwargs), num_classes=0, global_pool="", **shape, **weight_kwargs
            )
    if type(encoder) is not VisionTransformer or encoder.pos_embed is None:
        raise OctsegError(
            f"backbone.encoder = '{options.encoder}' is not a VisionTransformer with a learned position embedding. "
            "Use --backbone timm-unet for it."
        )
    if options.depth > len(encoder.blocks):
        raise OctsegError(
            f"backbone.depth = {options.depth}, but '{options.encoder}' has {len(encoder.blocks)} blocks."
        )
    encoder.blocks = encoder.blocks[: options.depth]
    return encoder
