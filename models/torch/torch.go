// Package torch is the trainer for large models: a group of PyTorch ranks under torchrun, which shard transformers'
// models with FSDP2. The ranks only do arithmetic. This package packs the samples, evaluates the loss, reads and writes
// the files, and supervises the ranks. Weights and the optimiser's state stay on the devices between steps.
//
// Its files are the XLA trainer's, and not those of torch.distributed.checkpoint, which XLA cannot read, whose metadata
// is a pickle, and of which every machine needs every file. A group's prompt is read once for all its samples,
// except in a model with linear attention. The layers whose activations do not fit the spare memory are recomputed in
// the backward pass. A split sequence trades tokens for attention heads around each attention, as in
// DeepSpeed-Ulysses, so the split must divide both the ranks and the heads. Linear attention is not split.
package torch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/process"
)

// PythonVariable names the interpreter that has PyTorch and transformers.
const PythonVariable = "MARSFLOW_TORCH_PYTHON"

const (
	defaultTimeout = 30 * time.Second
	minTimeout     = 2 * time.Second // four heartbeats
)

// Trainer implements engine.Distributed. It takes one step at a time.
type Trainer struct {
	options engine.DistributedOptions
	python  string
	devices []string // of this machine's ranks

	supervisor supervisor
	joined     atomic.Bool // on a machine other than the first, while its ranks run

	stepping  sync.Mutex
	histories map[string]*failureHistory // by agent
}

// New returns a trainer, and starts nothing.
func New(ctx context.Context, options engine.DistributedOptions) (engine.Distributed, error) {
	options.Nodes = cmp.Or(options.Nodes, 1)
	options.SequenceSplit = cmp.Or(options.SequenceSplit, 1)
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	options.Progress = cmp.Or(options.Progress, io.Discard)
	selection, err := device.Select(ctx, cmp.Or(options.Devices, device.CPU))
	if err != nil {
		return nil, err
	}
	python := cmp.Or(os.Getenv(PythonVariable), "python3")
	t := &Trainer{options: options, python: python, histories: map[string]*failureHistory{}}
	for _, number := range selection.Numbers {
		t.devices = append(t.devices, fmt.Sprintf("%s:%d", selection.Kind, number))
	}
	switch {
	case options.Nodes < 1 || options.NodeRank < 0 || options.NodeRank >= options.Nodes:
		return nil, engine.Permanentf("--node-rank counts from 0 and must be below --nodes, but they are %d and %d",
			options.NodeRank, options.Nodes)
	case options.SequenceSplit < 1 || t.ranks()%options.SequenceSplit != 0:
		return nil, engine.Permanentf("--sequence-split %d does not divide the trainer's %d ranks",
			options.SequenceSplit, t.ranks())
	case options.Timeout < minTimeout:
		return nil, engine.Permanentf("--trainer-timeout must be at least %s", minTimeout)
	}
	return t, nil
}

func (t *Trainer) ranks() int { return t.options.Nodes * len(t.devices) }

func (t *Trainer) logf(format string, args ...any) {
	fmt.Fprintf(t.options.Progress, format+"\n", args...)
}

// versionScript imports neither package, which would take many seconds.
const versionScript = `
import importlib.metadata as m, re, sys
found = []
for name, least in ("torch", (2, 11)), ("transformers", (5, 17)):
    found.append(name + " " + m.version(name))
    if tuple(map(int, re.findall(r"\d+", m.version(name))[:2])) < least:
        sys.exit(found[-1] + " is too old")
print(" and ".join(found), "in", sys.executable)`

// Check implements engine.Distributed.
func (t *Trainer) Check(ctx context.Context) (string, error) {
	if runtime.GOOS != "linux" {
		return "", engine.Permanentf("the torch trainer runs only on Linux")
	}
	if _, _, err := net.SplitHostPort(t.options.Rendezvous); err != nil && t.options.Nodes > 1 {
		return "", engine.Permanentf("--nodes %d needs --rendezvous HOST:PORT, "+
			"with the first machine's address and a free port", t.options.Nodes)
	}
	output, err := exec.CommandContext(ctx, t.python, "-c", versionScript).CombinedOutput()
	if ctx.Err() != nil {
		return "", ctx.Err()
	} else if err != nil {
		return "", engine.Permanentf("the torch trainer needs a Python with torch 2.11 and transformers 5.17, "+
			"or newer: install them, or set %s to one that has them. %s says: %s",
			PythonVariable, t.python, cmp.Or(strings.TrimSpace(process.FailureSummary(string(output))), err.Error()))
	}
	return strings.TrimSpace(string(output)), nil
}

//go:embed ranks/*.py
var program embed.FS

// programChecksum differs between releases whose ranks could not work together.
func programChecksum() string {
	digest := sha256.New()
	names, _ := fs.Glob(program, "ranks/*") // the pattern is valid, and the files are in memory
	for _, name := range names {
		source, _ := program.ReadFile(name)
		digest.Write(source)
	}
	return fmt.Sprintf("%.6x", digest.Sum(nil))
}

// masterAddress is the address at which the ranks of one group find each other.
type masterAddress struct {
	host    string
	port    int
	localIP net.IP // by which the other machines reach this one
}

// torchrun writes the ranks' program into a folder, and starts them.
func (t *Trainer) torchrun(folder string, at masterAddress) (*process.Process, error) {
	if err := os.CopyFS(folder, program); err != nil {
		return nil, err
	}
	log, err := process.CreateLog(filepath.Join(t.options.Folder, "logs"), "torchrun")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	args := slices.Concat([]string{
		"-m", "torch.distributed.run", "--max-restarts=0", "--log-dir", folder,
		"--master-addr", at.host, "--master-port", fmt.Sprint(at.port), "--nnodes", fmt.Sprint(t.options.Nodes),
		"--node-rank", fmt.Sprint(t.options.NodeRank), "--nproc-per-node", fmt.Sprint(len(t.devices)),
		filepath.Join(folder, "ranks", "rank.py"), "--sockets", folder, "--memory", fmt.Sprint(t.options.DeviceMemory),
		"--sequence-split", fmt.Sprint(t.options.SequenceSplit), "--devices",
	}, t.devices)
	// The user's own values win.
	defaults := []string{
		"OMP_NUM_THREADS=" + fmt.Sprint(max(runtime.GOMAXPROCS(0)/len(t.devices), 1)),
		"OMP_WAIT_POLICY=PASSIVE",                          // a rank that waits must leave its cores to the others
		"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", // no two micro-batches have the same length
		"CUBLAS_WORKSPACE_CONFIG=:4096:8",                  // which deterministic runs need
		"HF_HUB_OFFLINE=1",
	}
	if strings.HasPrefix(t.devices[0], device.CPU) && t.options.DeviceMemory == 0 {
		defaults = append(defaults, process.KeepFreedMemory()...)
		// Small blocks in these caches keep freed tensors from being reused, so the heap would grow by all the logits.
		defaults = append(defaults, "GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0")
	}
	if name := interfaceOf(at.localIP); name != "" { // gloo would use the host's name, which often means loopback
		defaults = append(defaults, "GLOO_SOCKET_IFNAME="+name)
	}
	return process.Start(t.python, args, append(defaults, os.Environ()...), log)
}

// interfaceOf names the network interface that has an address, if any has.
func interfaceOf(ip net.IP) string {
	interfaces, _ := net.Interfaces()
	for _, candidate := range interfaces {
		addresses, _ := candidate.Addrs()
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && network.IP.Equal(ip) {
				return candidate.Name
			}
		}
	}
	return ""
}
