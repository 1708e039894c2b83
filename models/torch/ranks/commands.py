"""The commands that marsflow sends. Each is a line of JSON, and is answered with a list of every rank's result."""

import base64
import gc
import json
import socket
import threading
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
import torch
from agent import Agent, shares_of
from attention import HeldPrompts, Packing
from group import Group
from model import MicroBatch, Model
from tensors import Place, Share, Transfer, place_tensors
from torch import Tensor
from watch import Watch

Listing = list[dict[str, Any]]  # the name and type of each tensor in a file, in its order


class Commands:
    """Models and agents have numbers, which marsflow gives them. Every public method but serve is a command."""

    def __init__(self, group: Group, sockets: Path, watch: Watch) -> None:
        self.group, self.sockets, self.watch = group, sockets, watch
        self.stream = self._connect("commands")
        self.models: dict[int, tuple[Model, dict[str, Place]]] = {}
        self.agents: dict[int, Agent] = {}
        self.scores: tuple[Tensor, ...] = ()  # of the micro-batch that waits for its backward pass
        self.first_scored = 0  # this rank's first target, among that micro-batch's
        self.held: HeldPrompts | None = None
        self.held_output = torch.zeros(0)  # of their pass, which scores no token

    def _connect(self, name: str) -> BufferedIOBase | None:
        if self.group.rank > 0:
            return None
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.sockets / name))
            return connection.makefile("rwb")

    def serve(self) -> None:
        while True:
            line = self.stream.readline() if self.stream else b""
            if self.stream and not line:
                return
            command = json.loads(self.group.share(line))
            result = getattr(self, command["name"])(**command["arguments"])
            results = self.group.collect(json.dumps(result).encode())
            if self.stream:
                self.stream.write(b"[" + b",".join(results) + b"]\n")
                self.stream.flush()

    def build(self, model: int, config: str, half: bool, trained: bool, shapes: dict[str, list[int]]) -> list[str]:
        """Make a model, and return the names of the stored tensors that it has."""
        built = Model(self.group, config, half, trained)
        places = place_tensors(shapes, built.weights, self.group)
        self.models[model] = built, places
        return list(places) if self.group.rank == 0 else []

    def read_model(self, model: int, listing: Listing) -> None:
        built, places = self.models[model]
        Transfer(self.group, self.stream).read(shares_of(built.weights, places, self.group.rank), listing)
        built.check()

    def add_agent(self, agent: int, model: int, adapter: dict[str, list[int]] | None, scale: float) -> None:
        built, places = self.models[model]
        self.agents[agent] = Agent.with_adapter(built, adapter, scale) if adapter else Agent(built, built.weights, places, None)

    def read_agent(self, agent: int, listing: Listing) -> None:
        Transfer(self.group, self.stream).read(self.agents[agent].shares(), listing)

    def write_agent(self, agent: int, listing: Listing) -> None:
        Transfer(self.group, self.stream).write(self.agents[agent].shares(), listing)

    def snapshot(self, agent: int, listing: Listing, number: int) -> None:
        """Copy some tensors to the hosts' memory, and send them from there while later commands run."""
        shares = self.agents[agent].shares()
        copies = {tensor["Name"]: shares[tensor["Name"]].on_host() for tensor in listing}
        transfer = Transfer(self.group, self._connect("snapshots"), tag=number)
        threading.Thread(target=self._send_snapshot, args=[transfer, copies, listing], daemon=True).start()

    def _send_snapshot(self, transfer: Transfer, copies: dict[str, Share], listing: Listing) -> None:
        with self.watch.reporting():
            transfer.write(copies, listing)
            if transfer.stream:
                transfer.stream.close()

    def keep(self, models: list[int], agents: list[int]) -> None:
        """Free all other models and agents."""
        self.models = {number: self.models[number] for number in models}
        self.agents = {number: self.agents[number] for number in agents}
        for built, _ in self.models.values():
            built.adapter = None
        self.held, self.held_output = None, torch.zeros(0)
        gc.collect()
        torch.cuda.empty_cache()

    def set_deterministic(self, deterministic: bool) -> None:
        torch.use_deterministic_algorithms(deterministic)

    def free_bytes(self) -> int:
        return self.group.free_bytes()

    def hold_prompts(self, packs: list[dict[str, Any]], **options: Any) -> None:
        """Read prompts for the samples of the next packs."""
        pack = self._own_pack(packs)
        holder = HeldPrompts(pack["lengths"])
        self.held_output, _ = self._forward(self._own_part(pack, holder), **options)
        self.held = holder

    def release_prompts(self) -> None:
        """Take the gradients that the samples have left backward through the held prompts."""
        output, self.held_output, self.held = self.held_output, torch.zeros(0), None
        if output.requires_grad:
            output.sum().backward()

    def score(self, packs: list[dict[str, Any]], **options: Any) -> dict[str, str]:
        """Score a pack for each set of ranks that share one."""
        self.scores = self._forward(self._own_part(self._own_pack(packs)), **options)
        logprobs, entropies = (base64.b64encode(scores.detach().cpu().numpy()).decode() for scores in self.scores)
        return {"logprobs": logprobs, "entropies": entropies}

    def backward(self, derivatives: list[dict[str, str]]) -> None:
        """Add to the gradient, given the loss's derivatives by the scores of each pack."""
        pack = self._own_pack(derivatives)
        own = slice(self.first_scored, self.first_scored + len(self.scores[0]))
        slopes = (self._decode(pack[name], np.float32)[own] for name in ["by_logprob", "by_entropy"])
        total = torch.stack([(scores * slope).sum() for scores, slope in zip(self.scores, slopes, strict=True)]).sum()
        self.scores = ()
        total.backward()

    def update(self, agent: int, **settings: float) -> dict[str, Any]:
        """JSON has no NaN, so the gradient's norm is given as text."""
        return {"norm": str(self.agents[agent].update(**settings)), "peak_bytes": self.group.peak_bytes()}

    def _forward(
        self, batch: MicroBatch, model: int, agent: int, gradient: bool, kept_layers: int = 0, entropy_gradient: bool = False
    ) -> tuple[Tensor, Tensor]:
        """An agent of 0 stands for the model with no adapter."""
        with torch.set_grad_enabled(gradient):
            return self.models[model][0].score(batch, self.agents[agent].adapter if agent else None, kept_layers, entropy_gradient)

    def _own_pack(self, packs: list[dict[str, Any]]) -> dict[str, Any]:
        return packs[self.group.rank // self.group.sequence.size()]

    def _own_part(self, pack: dict[str, Any], holder: HeldPrompts | None = None) -> MicroBatch:
        packing = Packing(pack["lengths"], pack["prompts"], self.group.sequence, self.held, holder)
        tokens = packing.own(self._decode(pack["tokens"], np.int32), 0).long()
        positions = self._decode(pack["positions"], np.int32).long() - len(tokens) * packing.ranks.rank()
        self.first_scored = int((positions < 0).sum())
        own = slice(self.first_scored, int((positions < len(tokens)).sum()))
        targets, temperatures = self._decode(pack["targets"], np.int32).long(), self._decode(pack["temperatures"], np.float32)
        limits = (self._decode(pack["top_ks"], np.int32).long()[own], self._decode(pack["top_ps"], np.float32)[own]) if "top_ks" in pack else ()
        return MicroBatch(packing, tokens, positions[own], targets[own], temperatures[own], limits)

    def _decode(self, text: str, dtype: Any) -> Tensor:
        return torch.tensor(np.frombuffer(base64.b64decode(text), dtype), device=self.group.device)
