"""Attention over packed samples, which see their prompt but not each other, and whose tokens may be split over several ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from group import Refusal
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

# transformers builds no mask for an attention function that it does not know.
PACKED = "marsflow_packed"


class HeldPrompts:
    """The keys and values of a pass over prompts, for later passes over their samples.

    Those leave their gradients here, which join in when the prompts' own pass goes backward.
    """

    def __init__(self, lengths: list[int]) -> None:
        self.lengths = lengths
        self.layers: dict[torch.nn.Module, list[Tensor]] = {}

    def hold(self, layer: torch.nn.Module, *tensors: Tensor) -> None:
        if layer in self.layers:  # it is being recomputed
            return
        self.layers[layer] = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in tensors]
        for tensor, held in zip(tensors, self.layers[layer], strict=True):
            if tensor.requires_grad:
                tensor.register_hook(partial(add_gradient_of, held))


def add_gradient_of(held: Tensor, gradient: Tensor) -> Tensor:
    return gradient if held.grad is None else gradient + held.grad


@dataclass(frozen=True)
class Packing:
    """How a micro-batch is laid out: its pieces one after another, cut into an equal stretch for each rank."""

    lengths: list[int]
    prompts: list[int | None]  # the piece that each goes on from, among these and then the held ones
    ranks: dist.ProcessGroup
    held: HeldPrompts | None = None  # by an earlier pass
    holder: HeldPrompts | None = None  # of this pass's pieces, for later ones

    def positions(self) -> Tensor:
        lengths = self.lengths + (self.held.lengths if self.held else [])
        starts = [0 if prompt is None else lengths[prompt] for prompt in self.prompts]
        return torch.cat([torch.arange(start, start + length) for start, length in zip(starts, self.lengths, strict=True)])

    def visible(self, layer: torch.nn.Module, key: Tensor, value: Tensor) -> list[list[Tensor]]:
        """Return the keys that each piece attends to, which are its prompt's and then its own, and likewise the values."""
        if self.holder:
            self.holder.hold(layer, key, value)
        found = []
        for kind, tensor in enumerate([key, value]):
            own = tensor.split(self.lengths, 2)
            known = own + (self.held.layers[layer][kind].split(self.held.lengths, 2) if self.held else ())
            pieces = zip(own, self.prompts, strict=True)
            found.append([piece if prompt is None else torch.cat([known[prompt], piece], 2) for piece, prompt in pieces])
        return found

    def own(self, tensor: Tensor, dim: int) -> Tensor:
        """Return this rank's stretch of a tensor that has every token."""
        return tensor.chunk(self.ranks.size(), dim)[self.ranks.rank()]

    def exchange(self, tensor: Tensor, scatter: int, gather: int) -> Tensor:
        """Deal one axis out to the ranks, and join what they deal along another."""
        if self.ranks.size() == 1:
            return tensor
        dealt = torch.stack(tensor.chunk(self.ranks.size(), scatter))
        return torch.cat(AllToAll.apply(dealt, self.ranks).unbind(), gather)


class AllToAll(torch.autograd.Function):
    """Send row i to rank i. Its gradient travels the same way."""

    @staticmethod
    def forward(context: Any, rows: Tensor, ranks: dist.ProcessGroup) -> Tensor:
        context.ranks = ranks
        received = torch.empty(rows.shape, dtype=rows.dtype, device=rows.device)
        dist.all_to_all_single(received, rows.contiguous(), group=ranks)
        return received

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return AllToAll.apply(gradient, context.ranks), None


def packed_attention(
    layer: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None = None, *, packing: Packing, **options: Any
) -> tuple[Tensor, None]:
    """Take [1, heads, own tokens, width], and return [1, own tokens, heads, width].

    Where tokens are split, each rank attends over all of them for some of the heads, as in DeepSpeed-Ulysses.
    """
    if unknown := [name for name in ["softcap", "s_aux", "position_bias"] if options.get(name) is not None]:
        raise Refusal(f"its attention uses {unknown[0]}, which this trainer does not compute")
    heads, split = query.shape[1], packing.ranks.size()
    if heads % split:
        raise Refusal(f"its {heads} attention heads cannot be divided among {split} ranks: change --sequence-split")
    if key.shape[1] % split:
        key, value = repeated(key, heads), repeated(value, heads)
    query, key, value = (packing.exchange(tensor, scatter=1, gather=2) for tensor in (query, key, value))
    pieces = zip(query.split(packing.lengths, 2), *packing.visible(layer, key, value), strict=True)
    outputs = [attend(q, k, v, options.get("scaling"), options.get("sliding_window")).transpose(1, 2) for q, k, v in pieces]
    return packing.exchange(torch.cat(outputs, 1), scatter=1, gather=2), None


def repeated(tensor: Tensor, heads: int) -> Tensor:
    return tensor.repeat_interleave(heads // tensor.shape[1], 1)


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None) -> Tensor:
    """Causal attention of the last of a text's tokens. On a card, no mask or matrix of scores grows with the square of its length."""
    length = key.shape[2]
    first = length - query.shape[2]
    windowed = window is not None and window < length
    # On a card only FlashAttention takes grouped keys, and it takes neither float32 nor a mask.
    if query.is_cuda and (windowed or query.dtype == torch.float32):
        key, value = repeated(key, query.shape[1]), repeated(value, query.shape[1])
    fused = partial(scaled_dot_product_attention, scale=scale, enable_gqa=key.shape[1] < query.shape[1])
    if window is None or not windowed:
        return fused(query, key, value, causal_from(first, length)) if first else fused(query, key, value, is_causal=True)
    positions = torch.arange(length, device=query.device)
    blocks = []
    for start, asking in zip(range(first, length, window), query.split(window, 2), strict=True):
        seen = slice(max(start - window, 0), start + window)
        distance = positions[start : start + window, None] - positions[None, seen]
        blocks.append(fused(asking, key[:, :, seen], value[:, :, seen], (distance >= 0) & (distance < window)))
    return torch.cat(blocks, 2)


def causal_from(first: int, length: int) -> Tensor:
    """Stand for the mask of the tokens from the first on, which the fused kernels of a card apply without building it."""
    bias = causal_lower_right(1, 1)  # given the lengths, it would reserve as much of the host's memory as the mask takes
    bias.seq_len_q, bias.seq_len_kv = length - first, length
    return bias


def linear_attention(forward: Callable[[Tensor], Tensor], hidden_states: Tensor, *, packing: Packing, **_: Any) -> Tensor:
    """Run a recurrent layer on each sample alone. Where tokens are split, every rank runs it on all of them."""
    whole = packing.exchange(hidden_states.expand(packing.ranks.size(), -1, -1), scatter=0, gather=1)  # [1, tokens, width]
    return packing.own(torch.cat([forward(sample) for sample in whole.split(packing.lengths, 1)], 1), 1)


AttentionInterface.register(PACKED, packed_attention)
