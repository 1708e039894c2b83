"""A transformers model, sharded by FSDP2, that gives the log-probabilities and entropies of a micro-batch's tokens."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from attention import PACKED, Packing, linear_attention
from group import Group, Refusal
from torch import Tensor, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint
from transformers import AutoConfig, AutoModelForCausalLM
from truncation import left_out

# How many logits exist at once, whatever the vocabulary and the length. A card needs many rows to reach its speed.
LOGITS_AT_ONCE = {"cuda": 1 << 27, "cpu": 1 << 23}

# The logit of a token that is left out. Minus infinity would make the entropy NaN.
NEVER = -1e9

LAYER_TYPES = {"full_attention", "sliding_attention", "linear_attention"}


@dataclass(frozen=True)
class MicroBatch:
    """This rank's stretch of some packed samples."""

    packing: Packing
    tokens: Tensor  # [own tokens]
    # These have an entry for each token that is scored.
    positions: Tensor  # of the token before it, within the stretch
    targets: Tensor
    temperatures: Tensor
    limits: tuple[Tensor, ...] = ()  # top-k and top-p, if any token was sampled with them


@dataclass(frozen=True)
class Adapter:
    """LoRA. Every rank holds all of it, in float32, so that any number of agents share one sharded base model."""

    factors: dict[str, tuple[Tensor, Tensor]]  # A and B, by the name of the module that they adapt
    scale: float


class Model(nn.Module):
    """Its weights are unset until they are read. A trained one holds them in float32, and a frozen one as it computes."""

    def __init__(self, group: Group, config: str, half: bool, trained: bool) -> None:
        super().__init__()
        self.group = group
        self.adapter: Adapter | None = None
        self.kept_layers = 0  # the last so many keep their activations for the backward pass, and the others are recomputed
        computed = torch.bfloat16 if half else torch.float32
        self.lm = empty_model(json.loads(config), torch.float32 if trained else computed).requires_grad_(trained).eval()
        self.lm.get_input_embeddings().padding_idx = None  # nothing is padding here, and that token would get no gradient
        for name, module in self.lm.named_modules():
            if isinstance(module, nn.Linear):
                module.register_forward_hook(partial(self._adapt, name))
            elif name.endswith(".linear_attn"):
                module.forward = partial(linear_attention, module.forward)
        layers = self.lm.base_model.layers
        for depth, layer in enumerate(reversed(layers)):
            layer.forward = partial(self._layer, depth, layer.forward)
        self.sharded = group.size > 1 or (trained and half)  # FSDP also casts the master weights
        if self.sharded:
            self._shard([*layers, self], computed)
            self.to_empty(device=group.device)
        else:
            tied = self.lm.get_output_embeddings().weight is self.lm.get_input_embeddings().weight
            self.to_empty(device=group.device)  # which unties them
            if tied:
                self.lm.get_output_embeddings().weight = self.lm.get_input_embeddings().weight
        self._fill_buffers()
        self.weights: dict[str, Tensor] = dict(self.lm.named_parameters())  # the shards

    def _shard(self, modules: list[Any], computed: torch.dtype) -> None:
        precision = MixedPrecisionPolicy(param_dtype=computed, reduce_dtype=torch.float32, cast_forward_inputs=False)
        for module in modules:
            fully_shard(module, mesh=self.group.mesh, mp_policy=precision)
            # The derivatives from marsflow are already those of the whole batch's mean, so the ranks' gradients are summed.
            module.set_gradient_divide_factor(1.0)
            module.set_force_sum_reduction_for_comms(True)

    def _fill_buffers(self) -> None:
        """Compute what no file holds, such as RoPE's frequencies."""
        for name, module in self.lm.named_modules():
            if buffers := list(module.buffers(recurse=False)):
                for buffer in buffers:
                    buffer.fill_(torch.nan)
                self.lm._init_weights(module)
                if any(buffer.isnan().any() for buffer in buffers) or module.state_dict().keys() & module._buffers.keys():
                    raise Refusal(f"its module {name} has buffers that this trainer cannot fill")

    def _layer(self, depth: int, forward: Any, *arguments: Any, **options: Any) -> Any:
        if depth < self.kept_layers:
            return forward(*arguments, **options)
        return checkpoint(forward, *arguments, use_reentrant=False, **options)

    def _adapt(self, name: str, _module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if self.adapter is None or name not in self.adapter.factors:
            return output
        down, up = (factor.to(output.dtype) for factor in self.adapter.factors[name])
        narrow = self.adapter.scale * linear(inputs[0].flatten(0, -2), down)  # [tokens, rank]
        return torch.addmm(output.flatten(0, -2), narrow, up.T).view_as(output)

    def forward(self, work: Any, *arguments: Any) -> Any:
        """Do some work with the embedding and the head gathered, which FSDP does only around this call."""
        return work(*arguments)

    def score(self, batch: MicroBatch, adapter: Adapter | None, kept_layers: int, entropy_gradient: bool) -> tuple[Tensor, Tensor]:
        """Return the targets' log-probabilities and entropies. The adapter stays in use for the backward pass."""
        self.adapter, self.kept_layers = adapter, kept_layers
        scores = self(self._score, batch, entropy_gradient)
        if self.sharded and not torch.is_grad_enabled():
            self.reshard()  # or the gathered weights would outlast an update
        return scores

    def _score(self, batch: MicroBatch, entropy_gradient: bool) -> tuple[Tensor, Tensor]:
        hidden = self._hidden(self.lm.get_input_embeddings()(batch.tokens), batch.packing)[batch.positions]  # [targets, width]
        rows = max(LOGITS_AT_ONCE[hidden.device.type] // self.lm.config.vocab_size, 1)
        chunks = zip(*(values.split(rows) for values in [hidden, batch.targets, batch.temperatures, *batch.limits]), strict=True)
        head: Callable[..., tuple[Tensor, Tensor]] = partial(checkpoint, self._head, entropy_gradient, use_reentrant=False)
        if hidden.requires_grad and not entropy_gradient and not self.lm.get_output_embeddings().weight.requires_grad:
            head = self._frozen_head
        logprobs, entropies = zip(*(head(*chunk) for chunk in chunks), strict=True)
        return torch.cat(logprobs), torch.cat(entropies)

    def _hidden(self, embedded: Tensor, packing: Packing) -> Tensor:
        """Take [own tokens, width] through the layers."""
        positions = packing.own(packing.positions(), 0).to(embedded.device)
        return self.lm.base_model(inputs_embeds=embedded[None], position_ids=positions[None], use_cache=False, packing=packing)[0][0]

    def _head(self, entropy_gradient: bool, hidden: Tensor, targets: Tensor, temperatures: Tensor, *limits: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.lm.get_output_embeddings()(hidden) / temperatures[:, None]  # [rows, vocabulary], float32
        if limits:
            logits = logits.masked_fill(left_out(logits, targets, *limits), NEVER)
        logprobs = logits.log_softmax(-1)
        del logits
        chosen = logprobs.gather(1, targets[:, None])[:, 0]
        with torch.set_grad_enabled(entropy_gradient and torch.is_grad_enabled()):
            return chosen, -(logprobs.exp() * logprobs).sum(-1)

    def _frozen_head(self, hidden: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        """A log-probability depends on one row alone. So its derivative is taken at once, and no logits are kept or recomputed."""
        rows = hidden.detach().requires_grad_()
        chosen, entropies = self._head(False, rows, *rest)
        (slopes,) = torch.autograd.grad(chosen.sum(), rows)
        return chosen.detach() + ((hidden - hidden.detach()).float() * slopes).sum(-1), entropies

    @torch.no_grad()
    def check(self) -> None:
        """Refuse an architecture for which this class would be silently wrong. Its weights must have been read."""
        self(self._check)
        if self.sharded:
            self.reshard()

    def _check(self) -> None:
        split = self.group.sequence.size()
        packing = Packing([3 * split, 5 * split], [None, None], self.group.sequence)
        tokens = packing.own(torch.arange(8 * split, device=self.group.device), 0)
        # NaN spreads to every token that can see it.
        first = tokens < packing.lengths[0]
        embedded = self.lm.get_input_embeddings()(tokens)
        sound, poisoned = self._hidden(embedded, packing), self._hidden(embedded.masked_fill(first[:, None], torch.nan), packing)
        if sound.isfinite().all() and poisoned[~first].isnan().any():
            raise Refusal("packed samples would see each other in it")
        heads: list[Tensor] = []
        with self.lm.get_output_embeddings().register_forward_hook(lambda _module, _inputs, output: heads.append(output.clone())):
            logits = self.lm(tokens[None], use_cache=False, packing=packing).logits
        if not torch.allclose(logits.float(), heads[0].float(), equal_nan=True):
            raise Refusal("it scales or caps its logits, which this trainer does not compute")


def empty_model(settings: dict[str, Any], dtype: torch.dtype) -> Any:
    """Return a model's text part on the meta device, where it takes no memory."""
    try:
        config = AutoConfig.for_model(**settings).get_text_config()
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation=PACKED, trust_remote_code=False)
    except ValueError as error:
        raise Refusal(f"transformers cannot build it: {str(error)[:300]}") from error
    if unknown := set(getattr(config, "layer_types", None) or []) - LAYER_TYPES:
        raise Refusal(f"it has layers of the type {min(unknown)}, which this trainer does not compute")
    if not hasattr(model.base_model, "layers") or not model._can_set_attn_implementation():
        raise Refusal(f"this trainer cannot replace the attention of {type(model).__name__}")
    return model
