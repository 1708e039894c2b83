package control

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/report"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/models"
	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/workers"
)

// XLA is the name of the default engine.
const XLA = "xla"

// samplerKeyVariable holds the key of the server that --sampler-url names.
const samplerKeyVariable = "MARSFLOW_SAMPLER_KEY"

// sharedCardShare is what two programs that share a card each take of it, unless --device-memory says.
const sharedCardShare = 0.45

// SamplerChoice is the engine that a process samples with.
type SamplerChoice struct {
	Name    string
	URL     string
	Args    []string
	Servers Servers
}

// Servers makes each sampler other than XLA's, by name.
type Servers = map[string]func(context.Context, engine.ServerOptions) (engine.Server, error)

// EngineNames lists the default engine and the others, for a message.
func EngineNames[T any](others map[string]T) string {
	return strings.Join(append([]string{XLA}, slices.Sorted(maps.Keys(others))...), ", ")
}

// Alternatives lists the engines other than the default, for a message that asks for one.
func Alternatives[T any](others map[string]T) string {
	return cmp.Or(strings.Join(slices.Sorted(maps.Keys(others)), " or "), "(this build has none but "+XLA+")")
}

// Engines are the sampler and the trainer of this process.
type Engines struct {
	models.Options
	Sampler SamplerChoice
	Trainer TrainerChoice

	flags  models.Options // as they were given, before Choose divided a card; a dry run estimates from them
	once   sync.Once
	made   *models.Engine
	server engine.Server      // nil if the sampler is XLA's
	ranks  engine.Distributed // nil if the trainer is XLA's
	trains bool               // as well as sampling
}

// Engine returns XLA's engine, which hands work on to any other that is chosen. The first call fixes its options.
func (e *Engines) Engine() *models.Engine {
	e.once.Do(func() { e.made = models.NewEngine(e.xlaOptions()) })
	return e.made
}

// xlaOptions keep XLA from opening the devices of another engine.
func (e *Engines) xlaOptions() models.Options {
	options := e.Options
	if cmp.Or(e.Sampler.Name, XLA) != XLA {
		options.SamplerDevices = e.TrainerDevices
	} else if cmp.Or(e.Trainer.Name, XLA) != XLA {
		options.TrainerDevices = e.SamplerDevices
	}
	return options
}

// Choose sets the sampler and the trainer up, without starting anything.
// It is told whether the process may both sample and train, and so share cards between the two.
func (e *Engines) Choose(ctx context.Context, home string, samplesAndTrains bool) error {
	e.flags = e.Options
	e.trains = samplesAndTrains
	twoPrograms := e.Sampler.URL == "" && (e.Sampler.Name != XLA || e.Trainer.Name != XLA)
	if samplesAndTrains && twoPrograms && e.DeviceMemory == 0 {
		cardBytes, err := e.SharedCard(ctx)
		if err != nil {
			return err
		}
		e.DeviceMemory = int64(sharedCardShare * float64(cardBytes))
	}
	if err := e.chooseSampler(ctx, home); err != nil {
		return err
	} else if err := e.chooseTrainer(ctx, home); err != nil {
		return err
	}
	return e.xlaOptions().Check(ctx)
}

func (e *Engines) chooseSampler(ctx context.Context, home string) error {
	choice := e.Sampler
	newServer, known := choice.Servers[choice.Name]
	switch {
	case choice.Name == XLA && (choice.URL != "" || len(choice.Args) > 0):
		return fault.Inputf("--sampler-url and --sampler-arg need a --sampler that is a server: %s",
			Alternatives(choice.Servers))
	case choice.Name == XLA:
		return nil
	case !known:
		return fault.Inputf("there is no sampler %q; there are: %s", choice.Name, EngineNames(choice.Servers))
	}
	server, err := newServer(ctx, engine.ServerOptions{
		Files: e.Engine(), Folder: filepath.Join(home, "sampler"), URL: choice.URL, Args: choice.Args,
		Key: os.Getenv(samplerKeyVariable), Devices: cmp.Or(e.SamplerDevices, e.Devices), Split: e.Split,
		DeviceMemory: e.DeviceMemory, CacheMemory: e.CacheMemory, BatchRows: e.BatchRows, Models: e.Models,
		Progress: plainWriter{e.Progress},
	})
	if err == nil {
		e.server = server
		e.Engine().SetSampler(server)
	}
	return err
}

// plainWriter shows each write as a message, in which a server's words cannot steer the terminal.
type plainWriter struct{ progress io.Writer }

func (w plainWriter) Write(message []byte) (int, error) {
	sayf(w.progress, "%s", strings.TrimSuffix(string(message), "\n"))
	return len(message), nil
}

// sayf shows a line to the user, with any control characters escaped.
func sayf(progress io.Writer, format string, args ...any) {
	fmt.Fprintln(progress, report.Plain(fmt.Sprintf(format, args...)))
}

// devicesByPool names the devices of the sampler and of the trainer, as runs.PoolLog has them.
func (e *Engines) devicesByPool() map[string][]string {
	machine, _ := os.Hostname() // without one, its devices pass for those of any other machine that has none
	lists := map[string]string{workers.Sampler: e.SamplerDevices, workers.Trainer: e.TrainerDevices}
	if e.Sampler.URL != "" { // that server may be anywhere
		delete(lists, workers.Sampler)
	}
	devices := map[string][]string{}
	for pool, list := range lists {
		for device := range strings.SplitSeq(cmp.Or(list, e.Devices, "cpu"), ",") {
			device = strings.TrimSpace(device)
			if strings.HasPrefix(device, "cpu") { // whose parts share its memory and, with another engine, its cores
				device = "cpu"
			}
			devices[pool] = append(devices[pool], machine+"/"+device)
		}
	}
	return devices
}

// Close ends any servers and ranks that the engines have started.
func (e *Engines) Close() {
	if e.ranks != nil {
		e.ranks.Close()
	}
	if e.server != nil {
		e.server.Close()
	}
}

// onlyRanks reports whether a run needs no engine but the trainer that is not XLA's.
func (e *Engines) onlyRanks(settings *config.Settings) bool {
	return e.ranks != nil && settings.Supervised()
}

// loadModels fetches a run's models and starts their servers and ranks, so that errors show before the run begins.
func (e *Engines) loadModels(ctx context.Context, setup runs.Setup) error {
	var agents []engine.Weights
	for _, name := range setup.Settings.AgentNames() {
		// A folder that is gone is left to the first activity, which looks for the store's copy.
		model, local := setup.Models[name]
		if _, gone := os.Stat(model.Name); !local || len(model.Files) > 0 && gone != nil {
			continue
		}
		agents = append(agents, setup.Settings.Agents[name].Weights(model.Name))
		if e.onlyRanks(setup.Settings) {
			if _, err := e.Engine().Base(ctx, model.Name); err != nil {
				return err
			}
		} else if e.server != nil && !e.trains {
			continue // XLA is not needed
		} else if err := e.Engine().Load(ctx, model.Name); err != nil {
			return err
		}
	}
	serves := e.server != nil && !setup.Settings.Supervised() // for `ask`, it starts at the first request
	if len(agents) == 0 {
		return nil
	} else if serves && setup.Settings.Sampling.Deterministic {
		return fault.Inputf("sampling.deterministic cannot hold on %s, whose results depend on "+
			"what else is in a batch: use --sampler xla", e.Sampler.Name)
	}
	starting, ctx := errgroup.WithContext(ctx)
	if serves {
		starting.Go(func() error { return e.server.Prepare(ctx, agents) })
	}
	if e.ranks != nil && e.trains {
		starting.Go(func() error { return e.ranks.Start(ctx) })
	}
	return starting.Wait()
}

// Bench times this process's sampler and trainer. The model is a folder if there is one of its name.
func (e *Engines) Bench(ctx context.Context, w models.Workload) (sampler, trainer models.Speed, err error) {
	if _, missing := os.Stat(w.Model); missing == nil {
		if w.Model, err = filepath.Abs(w.Model); err != nil {
			return sampler, trainer, err
		}
	}
	if w.Model, err = e.Engine().Pin(ctx, w.Model); err != nil {
		return sampler, trainer, err
	}
	if e.server != nil && !w.TrainerOnly {
		if err := e.server.Prepare(ctx, []engine.Weights{{Model: w.Model, Half: w.Half, Rank: w.Rank}}); err != nil {
			return sampler, trainer, err
		}
	}
	sampler, trainer, err = e.Engine().Measure(ctx, w)
	sampler.Devices, trainer.Devices = cmp.Or(sampler.Devices, e.Sampler.Name), cmp.Or(trainer.Devices, e.Trainer.Name)
	return sampler, trainer, err
}

// TrainerChoice is the engine that a process trains with. A number that is not given is 0, but NodeRank -1.
type TrainerChoice struct {
	Name            string
	SequenceSplit   int
	Nodes, NodeRank int
	Rendezvous      string
	Timeout         time.Duration
	Trainers        Trainers
}

// Trainers makes each trainer other than XLA's, by name.
type Trainers = map[string]func(context.Context, engine.DistributedOptions) (engine.Distributed, error)

func (e *Engines) chooseTrainer(ctx context.Context, home string) error {
	choice := &e.Trainer
	newTrainer, known := choice.Trainers[choice.Name]
	manyRanks := choice.SequenceSplit > 1 || choice.Nodes > 1 || choice.NodeRank > 0
	switch {
	case choice.Name == XLA && (manyRanks || choice.Rendezvous != "" || choice.Timeout != 0):
		return fault.Inputf("--nodes, --node-rank, --rendezvous, --sequence-split and --trainer-timeout "+
			"need --trainer %s", Alternatives(choice.Trainers))
	case choice.Name == XLA:
		return nil
	case !known:
		return fault.Inputf("there is no trainer %q; there are: %s", choice.Name, EngineNames(choice.Trainers))
	}
	if err := choice.fillFromScheduler(); err != nil {
		return err
	}
	ranks, err := newTrainer(ctx, engine.DistributedOptions{
		Bases: e.Engine(), Folder: filepath.Join(home, "trainer"), Progress: plainWriter{e.Progress},
		Devices: cmp.Or(e.TrainerDevices, e.Devices), DeviceMemory: e.DeviceMemory, SequenceSplit: choice.SequenceSplit,
		Nodes: choice.Nodes, NodeRank: choice.NodeRank, Rendezvous: choice.Rendezvous, Timeout: choice.Timeout,
	})
	if err == nil {
		e.ranks = ranks
		e.Engine().SetTrainer(ranks)
	}
	return err
}

// schedulers lists the variables in which each tells a job's machines about each other.
var schedulers = []struct{ nodes, nodeRank, hosts string }{
	{"LWS_GROUP_SIZE", "LWS_WORKER_INDEX", "LWS_LEADER_ADDRESS"},    // Kubernetes' LeaderWorkerSet
	{"PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR"},              // Kubeflow
	{"SLURM_STEP_NUM_NODES", "SLURM_NODEID", "SLURM_STEP_NODELIST"}, // Slurm's srun
}

const rendezvousPort = "29400"

// hostRange is a part of a list of Slurm's, such as the brackets of gpu[03-05,09].
var hostRange = regexp.MustCompile(`\[(\d+)[^]]*]`)

// fillFromScheduler takes what the flags leave open from the variables of a scheduler. --nodes 1 ignores them.
func (c *TrainerChoice) fillFromScheduler() error {
	for _, names := range schedulers {
		if os.Getenv(names.nodes) == "" || c.Nodes == 1 {
			continue
		}
		nodes, nodesErr := strconv.Atoi(os.Getenv(names.nodes))
		nodeRank, rankErr := strconv.Atoi(os.Getenv(names.nodeRank))
		if err := cmp.Or(nodesErr, rankErr); err != nil {
			return fault.Inputf("%s and %s must be numbers: %w", names.nodes, names.nodeRank, err)
		}
		c.Nodes = cmp.Or(c.Nodes, nodes)
		if c.NodeRank < 0 {
			c.NodeRank = nodeRank
		}
		if first, _, _ := strings.Cut(hostRange.ReplaceAllString(os.Getenv(names.hosts), "$1"), ","); first != "" {
			c.Rendezvous = cmp.Or(c.Rendezvous, net.JoinHostPort(first, rendezvousPort))
		}
		break
	}
	c.Nodes, c.NodeRank = cmp.Or(c.Nodes, 1), max(c.NodeRank, 0)
	return nil
}
