"""The group of ranks: each one's device, and how they pass bytes to each other. Nothing is pickled."""

import os
import re
import resource
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

# For waits that may rightly be long, such as for the next step. A rank that is lost is noticed by the heartbeats.
UNLIMITED = timedelta(days=20)


class Refusal(Exception):
    """What marsflow asks for cannot be done, however often it is tried."""


@dataclass(frozen=True)
class Group:
    rank: int
    size: int
    device: torch.device
    mesh: DeviceMesh  # of all ranks, over which FSDP shards the weights
    host: dist.ProcessGroup  # of all ranks, for tensors in the hosts' memory
    sequence: dist.ProcessGroup  # of the neighbouring ranks that share each micro-batch

    @staticmethod
    def join(devices: list[str], memory: int, sequence_split: int) -> "Group":
        device = claim(devices[int(os.environ["LOCAL_RANK"])], memory)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=UNLIMITED)
        size = dist.get_world_size()
        sequence, _ = dist.new_subgroups(sequence_split, timeout=UNLIMITED)
        host = dist.new_group(backend="gloo", timeout=UNLIMITED)
        dist.all_reduce(torch.zeros(1, device=device))  # so that a network which NCCL cannot use shows before any step
        return Group(dist.get_rank(), size, device, init_device_mesh(device.type, (size,)), host, sequence)

    def share(self, data: bytes) -> bytes:
        """Return rank 0's data on every rank."""
        if self.rank > 0:
            return self._receive(0)
        for other in range(1, self.size):
            self._send(data, other)
        return data

    def collect(self, data: bytes) -> list[bytes]:
        """Return every rank's data on rank 0, and nothing on the others."""
        if self.rank == 0:
            return [data, *(self._receive(other) for other in range(1, self.size))]
        self._send(data, 0)
        return []

    def _send(self, data: bytes, to: int) -> None:
        dist.send(torch.tensor([len(data)]), to, self.host)
        dist.send(torch.frombuffer(bytearray(data), dtype=torch.uint8), to, self.host)

    def _receive(self, source: int) -> bytes:
        length = torch.tensor([0])
        dist.recv(length, source, self.host)
        data = torch.empty(int(length), dtype=torch.uint8)
        dist.recv(data, source, self.host)
        return data.numpy().tobytes()

    def free_bytes(self) -> int:
        """How much more this rank could take now."""
        if self.device.type == "cuda":
            free, total = torch.cuda.mem_get_info()
            allowed = min(int(total * torch.cuda.get_per_process_memory_fraction()), free + torch.cuda.memory_reserved())
            return allowed - torch.cuda.memory_allocated()
        free = listed_bytes("/proc/meminfo", "MemAvailable")
        container = Path("/sys/fs/cgroup/memory.max")
        if container.exists() and container.read_text().strip() != "max":
            free = min(free, int(container.read_text()) - int(container.with_suffix(".current").read_text()))
        free //= int(os.environ["LOCAL_WORLD_SIZE"])
        limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
        return free if limit == resource.RLIM_INFINITY else min(free, limit - listed_bytes("/proc/self/status", "VmData"))

    def peak_bytes(self) -> int:
        """The most that this rank has held: tensors on a card, and the whole process on a CPU."""
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def listed_bytes(path: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+) kB", Path(path).read_text())[0]) << 10


def claim(name: str, memory: int) -> torch.device:
    """Return the named device, on which this process then takes at most so many bytes, unless that is 0."""
    device = torch.device(name)
    if device.type == "cpu":
        if memory:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        return torch.device("cpu")
    if device.index >= torch.cuda.device_count():
        raise Refusal(f"there is no device {name}: PyTorch {torch.__version__} finds {torch.cuda.device_count()} cards")
    torch.cuda.set_device(device)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would plan anew for each length of a sample
    if memory:
        torch.cuda.set_per_process_memory_fraction(min(memory / torch.cuda.get_device_properties().total_memory, 1.0))
    return device
