package device

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gomlx/go-xla/pkg/pjrt"

	"github.com/marsflow/marsflow/internal/fault"
)

const (
	jaxVersion = "0.9.2" // of the line that go-xla v0.2 was written against
	// cuda13Driver is the first release of NVIDIA's driver that runs CUDA 13.
	cuda13Driver = 580
	// usableShare of a card is left to tensors and programs. The driver and NVIDIA's libraries need the rest.
	usableShare = 0.9
)

// Card is an NVIDIA GPU.
type Card struct {
	Name   string
	Memory int64
	driver int
}

// Cards asks nvidia-smi for the machine's GPUs. It returns none if that fails.
func Cards(ctx context.Context) (cards []Card) {
	const query = "--query-gpu=name,memory.total,driver_version"
	output, err := exec.CommandContext(ctx, "nvidia-smi", query, "--format=csv,noheader,nounits").Output()
	if err != nil {
		return nil
	}
	table := csv.NewReader(strings.NewReader(string(output)))
	table.FieldsPerRecord, table.TrimLeadingSpace = 3, true
	rows, _ := table.ReadAll()
	for _, row := range rows {
		mebibytes, _ := strconv.ParseInt(row[1], 10, 64) // "[N/A]" where the card shares the host's memory
		release, _, _ := strings.Cut(row[2], ".")
		driver, _ := strconv.Atoi(release)
		cards = append(cards, Card{row[0], mebibytes << 20, driver})
	}
	return cards
}

// SmallestCard returns the least memory that any of some cards has, or 0 if that is not known.
// CUDA may number the cards in another order than nvidia-smi, so budgets go by the smallest.
func SmallestCard(cards []Card) int64 {
	if len(cards) == 0 {
		return 0
	}
	return slices.MinFunc(cards, func(a, b Card) int { return cmp.Compare(a.Memory, b.Memory) }).Memory
}

func autoSelect(ctx context.Context) Selection {
	count := len(Cards(ctx))
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set { // which nvidia-smi ignores
		listed := strings.Split(visible+",", ",")
		count = min(count, slices.IndexFunc(listed, func(card string) bool { return card == "" || card[0] == '-' }))
	}
	if count == 0 {
		return wholeCPU()
	}
	s := Selection{Kind: CUDA}
	for number := range count {
		s.Numbers = append(s.Numbers, number)
	}
	return s
}

// cudaOptions has the plugin take memory only as it is needed, and only on the chosen
// cards, so that several workers can share a machine or a card. It also returns the bound on each card.
func cudaOptions(numbers []int, memory int64, cards []Card) (pjrt.NamedValuesMap, int64) {
	var visible []int64
	for _, number := range numbers {
		visible = append(visible, int64(number))
	}
	share := usableShare
	if total := float64(SmallestCard(cards)); total > 0 {
		if memory > 0 {
			share = min(share, float64(memory)/total)
		}
		memory = int64(share * total)
	}
	options := pjrt.NamedValuesMap{"visible_devices": visible, "preallocate": false, "memory_fraction": float32(share)}
	return options, memory
}

// prepareCUDA tells XLA where the CUDA compiler is: where pip put it, or else in the toolkit whose nvcc is on
// the PATH. Failing both, XLA tries /usr/local/cuda and /opt/cuda. The plugin finds NVIDIA's libraries by itself.
func prepareCUDA(plugin string) {
	const flag = "--xla_gpu_cuda_data_dir="
	found, _ := filepath.Glob(filepath.Join(packagesOf(plugin), "nvidia", "*", "nvvm", "libdevice"))
	if len(found) == 0 {
		found = toolkitLibdevice()
	}
	if len(found) > 0 && !strings.Contains(os.Getenv("XLA_FLAGS"), flag) {
		addXLAFlag(flag + strconv.Quote(filepath.Dir(filepath.Dir(found[0]))))
	}
	_ = os.Setenv("GOPJRT_CUDA_CHECKS", "0") // go-xla would warn that this is not the layout of its own installer
}

// cudaLibraries identifies the driver, NVIDIA's packages beside the plugin, and the assembler on the PATH.
func cudaLibraries(plugin string, cards []Card) []string {
	libraries, _ := filepath.Glob(filepath.Join(packagesOf(plugin), "nvidia_*.dist-info")) // named for their versions
	if len(cards) > 0 {
		libraries = append(libraries, fmt.Sprint("driver ", cards[0].driver))
	}
	assembler, _ := exec.LookPath("ptxas")
	return append(libraries, describeFile(assembler))
}

// packagesOf returns the folder of Python's packages that holds JAX's plugin.
func packagesOf(plugin string) string { return filepath.Dir(filepath.Dir(filepath.Dir(plugin))) }

// toolkitLibdevice returns the libdevice folder that belongs to the nvcc on the PATH, if there is one.
func toolkitLibdevice() []string {
	nvcc, err := exec.LookPath("nvcc")
	if err == nil {
		nvcc, err = filepath.EvalSymlinks(nvcc)
	}
	if err != nil {
		return nil
	}
	found, _ := filepath.Glob(filepath.Join(filepath.Dir(filepath.Dir(nvcc)), "nvvm", "libdevice"))
	return found
}

func cudaFolder() (string, error) {
	cache, err := cacheFolder()
	return filepath.Join(cache, "cuda-jax-"+jaxVersion), err
}

// findCUDAPlugin looks for JAX's plugin where InstallCUDA puts it, and then among python3's packages.
func findCUDAPlugin(ctx context.Context) (string, error) {
	own, _ := cudaFolder() // with no cache folder, Python may still have it
	paths, _ := exec.CommandContext(ctx, "python3", "-c", "import sys; print('\\n'.join(sys.path))").Output()
	for _, packages := range append([]string{own}, strings.Split(string(paths), "\n")...) {
		found, _ := filepath.Glob(filepath.Join(packages, "jax_plugins", "xla_cuda*", "xla_cuda_plugin.so"))
		if len(found) > 0 && filepath.IsAbs(packages) {
			return found[len(found)-1], nil
		}
	}
	return "", fault.Inputf("JAX's CUDA plugin is not installed: run marsflow doctor --install-cuda, "+
		"or set %s to its xla_cuda_plugin.so", PluginVariable)
}

// InstallCUDA puts JAX's CUDA plugin and NVIDIA's libraries in the user's cache, unless they are there.
func InstallCUDA(ctx context.Context, progress io.Writer) error {
	folder, err := cudaFolder()
	if _, missing := os.Stat(folder); err != nil || missing == nil {
		return err
	}
	release := 12
	if cards := Cards(ctx); len(cards) > 0 && cards[0].driver >= cuda13Driver {
		release = 13
	}
	wanted := fmt.Sprintf("jax-cuda%d-plugin[with-cuda]==%s", release, jaxVersion)
	fmt.Fprintf(progress, "Installing %s (several GB) in %s\n", wanted, folder)
	return createAtomically(folder, func(scratch, result string) error {
		return pip(ctx, scratch, "install", wanted, "--no-compile", "--target", result)
	})
}
