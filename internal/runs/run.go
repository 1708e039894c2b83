// Package runs is the record of a run: what its objects in the store are called,
// what they hold, and what follows from them. docs/store.md describes the format.
//
// # Formats
//
// A new run gets the oldest format that will do, and keeps it. In format 1, every commit has one file of weights and
// one of the optimiser's state. It serves runs that train only adapters, save the optimiser at every step, and use no
// key that a worker of that format would ignore (see config.Settings.NeedsFormat2). In format 2, a checkpoint is cut
// between tensors into files of up to 4 GB, each a whole safetensors file, and the optimiser's state may follow its
// commit or be left out. It has followed if the step has an optimizer.json. No record names that file, so an audit
// misses a lost one unless the run cannot go on without it.
//
// A JSON record ends with the member crc32, the checksum of the text before it. Records of earlier releases have none,
// and are read as they are. Workers of earlier releases cannot read a page of problems that is stored in parts, which
// happens above 64 MB.
//
// The shards of open episodes are vouched for only once a later record names them, or the run stops. Deleting a run
// takes no lock in the store, and leaves Temporal's histories and a bucket's old versions to their own retention.
package runs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/store"
)

const (
	// Format is the newest version of the store's format that this program reads and writes.
	Format = 2
	// firstFormat has one file of weights and one of the optimiser's state in every commit. Older programs
	// would misread anything else, so a run stays in the format that it was created in.
	firstFormat = 1
)

// Ref names a run in workflows and activities. The ID tells it from an earlier run of the same name.
type Ref struct {
	Name     string `json:"name"`
	ID       string `json:"id"`
	Revision int    `json:"revision,omitempty"` // of its settings
}

// Setup is all that workers need to know, in place of the user's files.
type Setup struct {
	Settings    *config.Settings      `json:"settings"`
	Models      map[string]Model      `json:"models"` // by agent; none for a remote one
	Train       Problems              `json:"train"`
	Eval        Problems              `json:"eval,omitzero"`
	EvalRows    []int                 `json:"eval_rows,omitempty"`    // those that eval.limit takes, if not the first
	RewardFiles map[string]store.File `json:"reward_files,omitempty"` // by file name
	ToolFiles   map[string]store.File `json:"tool_files,omitempty"`
	Corpora     map[string]Corpus     `json:"corpora,omitempty"` // by tool
	Bundles     map[string]Bundle     `json:"bundles,omitempty"` // by the key that names the code
}

// Manifest is run.json.
type Manifest struct {
	Format  int       `json:"format"`
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Setup
	From Origin `json:"from,omitzero"`
}

// Origin is where a run starts, if that is a step of another.
type Origin struct {
	Run         string                `json:"run"`
	Step        int                   `json:"step"`
	Episode     int                   `json:"episode"`     // the first one
	Checkpoints map[string]Checkpoint `json:"checkpoints"` // copies, which are each agent's version 0
}

// Run is a run that exists. Its keys are relative to its own folder.
type Run struct {
	Name     string
	Store    store.Store
	Manifest Manifest
	hash     string // of run.json, which is the parent of every first commit
}

const manifestKey = "run.json"

// Folder returns the part of a store that belongs to a run.
func Folder(root store.Store, name string) store.Store { return store.Below(root, "runs/"+name+"/") }

// Open reads a run's manifest, or fails with store.ErrNotFound or ErrPartlyDeleted.
func Open(ctx context.Context, root store.Store, name string) (*Run, error) {
	return OpenCached(ctx, root, name, nil)
}

// OpenCached is Open that reads run.json every time, and decodes it only once. The manifest must not be changed.
func OpenCached(ctx context.Context, root store.Store, name string, cache *store.Cache) (*Run, error) {
	r := &Run{Name: name, Store: Folder(root, name)}
	data, err := store.Read(ctx, r.Store, manifestKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil, r.explainMissing(ctx, err)
	} else if err != nil {
		return nil, err
	}
	r.hash = store.Checksum(data)
	r.Manifest, err = store.Cached(cache, manifestKey+r.hash, func() (Manifest, int, error) {
		manifest, err := decodeManifest(name, data)
		return manifest, len(data), err
	})
	return r, err
}

func decodeManifest(name string, data []byte) (Manifest, error) {
	// The version is read alone first, because a newer format may give the rest another shape.
	version, err := store.DecodeJSON[struct{ Format int }](manifestKey, data)
	if version.Format > Format {
		return Manifest{}, fault.Inputf("the run %s is stored in format %d, and this marsflow reads up to format %d: "+
			"upgrade marsflow", name, version.Format, Format)
	} else if err != nil {
		return Manifest{}, fmt.Errorf("run %s: %w", name, err)
	}
	manifest, err := store.DecodeJSON[Manifest](manifestKey, data)
	if err == nil && (manifest.Settings == nil || len(manifest.ID) < 8) {
		err = fmt.Errorf("%s: %w: it has no settings or no ID", manifestKey, store.ErrDamaged)
	}
	return manifest, err
}

// Create makes a run whose inputs are in its folder already. If another caller
// made it first, that one's run is returned, with false.
func Create(ctx context.Context, root store.Store, name string, setup Setup, from Origin) (*Run, bool, error) {
	if err := checkNoRemains(ctx, root, name); err != nil {
		return nil, false, err
	}
	id := strings.ToLower(rand.Text()[:8])
	manifest := Manifest{Format: formatFor(setup, from), ID: id, Created: time.Now().UTC(), Setup: setup, From: from}
	winner, err := store.CreateOrReadJSON(ctx, Folder(root, name), manifestKey, manifest)
	if err != nil {
		return nil, false, err
	}
	r, err := Open(ctx, root, name)
	return r, winner.ID == id, err
}

// formatFor returns the oldest format that will do for a run, so that older workers can serve it if possible.
func formatFor(setup Setup, from Origin) int {
	if setup.Settings.NeedsFormat2() {
		return Format
	}
	for _, agent := range setup.Settings.TrainedAgents() {
		_, local := setup.Models[agent] // a scratch run has no models, and trains none
		if local && (setup.Settings.Agents[agent].Lora.Rank == 0 || setup.Settings.OptimizerEvery(agent) > 1) {
			return Format
		}
	}
	for _, start := range from.Checkpoints {
		if len(start.Weights) > 1 || len(start.Optimizer) > 1 {
			return Format
		}
	}
	return firstFormat
}

// Names lists the runs in a store, without the scratch runs of `eval FILE` and `ask FILE`.
func Names(ctx context.Context, root store.Store) ([]string, error) {
	names, err := AllNames(ctx, root)
	return slices.DeleteFunc(names, func(name string) bool { return config.CheckName(name) != nil }), err
}

// AllNames lists every name under which a store has anything.
func AllNames(ctx context.Context, root store.Store) ([]string, error) {
	return root.Folders(ctx, "runs/")
}

// Ref returns the run's reference at a revision of its settings.
func (r *Run) Ref(revision int) Ref { return Ref{r.Name, r.Manifest.ID, revision} }

func settingsKey(revision int) string { return fmt.Sprintf("settings/%06d.json", revision) }

// Setup returns one revision of the settings. Revision 0 is in the manifest.
func (r *Run) Setup(ctx context.Context, revision int) (Setup, error) {
	if revision == 0 {
		return r.Manifest.Setup, nil
	}
	return store.ReadJSON[Setup](ctx, r.Store, settingsKey(revision))
}

// LatestSetup returns the settings that hold now, and their revision.
func (r *Run) LatestSetup(ctx context.Context) (Setup, int, error) {
	revision, err := r.last(ctx, 0, settingsKey)
	if err != nil {
		return Setup{}, 0, err
	}
	setup, err := r.Setup(ctx, revision)
	return setup, revision, err
}

// Revise records new settings for the run to go on with.
func (r *Run) Revise(ctx context.Context, setup Setup) (revision int, err error) {
	return appendJSON(ctx, r, settingsKey, setup)
}

// last returns the highest number of a series that has no gaps, given one that is known to be in it.
// It doubles its stride until it finds a number missing, and then bisects.
func (r *Run) last(ctx context.Context, known int, key func(int) string) (int, error) {
	for stride, growing := 1, true; stride > 0; {
		found, err := store.Exists(ctx, r.Store, key(known+stride))
		if err != nil {
			return 0, err
		}
		if found {
			known += stride
		}
		growing = growing && found
		if growing {
			stride *= 2
		} else {
			stride /= 2
		}
	}
	return known, nil
}

// appendJSON adds a value to a series, after whatever other writers add meanwhile.
func appendJSON[T any](ctx context.Context, r *Run, key func(int) string, value T) (number int, err error) {
	for {
		if number, err = r.last(ctx, number, key); err != nil {
			return 0, err
		}
		if err := store.CreateJSON(ctx, r.Store, key(number+1), value); !errors.Is(err, store.ErrExists) {
			return number + 1, err
		}
	}
}
