package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/internal/control"
	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/report"
	"github.com/marsflow/marsflow/models"
)

func (a *app) data() *cobra.Command {
	command := &cobra.Command{
		Use:   "data",
		Short: "Look at problem files, or make one of a run's samples",
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(a.dataCheck(), a.dataSFT())
	return command
}

func (a *app) dataCheck() *cobra.Command {
	var check control.DataCheck
	var rows bool
	command := &cobra.Command{
		Use:   "check FILE...",
		Short: "Show how problem files, or those of a run file, are read",
		Long: "Show how problem files, or those of a run file, are read: their format and columns, repeats,\n" +
			"problems that are both trained on and held out, and prompts that are too long. It also tries the\n" +
			"reward on the rows' own references, and on wrong replies. It loads no weights.",
		Example: "  marsflow data check train.parquet\n" +
			"  marsflow data check problems.csv --set data.columns.answer=result --set data.holdout=0.1\n" +
			"  marsflow data check examples/arithmetic.yaml",
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			check.Files = args
			if rows {
				return a.printProblems(command.Context(), check)
			}
			data, err := control.CheckData(command.Context(), a.engines.Engine(), check)
			if err != nil {
				return err
			}
			return a.print(struct {
				report.Data
				Warnings []string `json:"warnings"`
			}{data, data.Warnings()}, data.Write)
		},
	}
	command.Flags().StringArrayVar(&check.Set, "set", nil, "set a key of a run file, as `KEY=VALUE`; may be repeated")
	command.Flags().BoolVar(&rows, "rows", false, "print a {question, answer} line for each problem")
	return command
}

func (a *app) printProblems(ctx context.Context, check control.DataCheck) error {
	var line strings.Builder
	encoder, out := json.NewEncoder(&line), bufio.NewWriter(a.out)
	encoder.SetEscapeHTML(false)
	err := control.ListData(ctx, check, a.progress, func(problem datasets.Problem, heldOut bool) error {
		line.Reset()
		err := encoder.Encode(struct {
			Question string `json:"question"`
			Answer   string `json:"answer"`
			HeldOut  bool   `json:"held_out,omitempty"`
		}{problem.Question, problem.Answer, heldOut})
		if err == nil {
			_, err = out.WriteString(report.Plain(line.String())) // its escapes are JSON's
		}
		return err
	})
	return errors.Join(err, out.Flush())
}

func (a *app) grade() *cobra.Command {
	var kind string
	command := &cobra.Command{
		Use:     "grade FILE",
		Short:   "Score JSON lines of {response, answer}, and print a {score} line for each",
		Example: `  echo '{"response": "It is 1/2.", "answer": "0.5"}' | marsflow grade -`,
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if args[0] == "-" {
				return control.Grade(command.Context(), a.host(), kind, "standard input", command.InOrStdin(), a.out)
			}
			file, err := os.Open(args[0])
			if err != nil {
				return fault.Inputf("%w", err)
			}
			defer file.Close()
			return control.Grade(command.Context(), a.host(), kind, args[0], file, a.out)
		},
	}
	command.Flags().StringVar(&kind, "reward", "math",
		"`KIND` of reward: math, math-verify, exact, f1, code, or a run file whose reward is used")
	return command
}

func (a *app) doctor() *cobra.Command {
	var installCUDA bool
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Show what is installed, which device is used, and what is missing",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (failure error) {
			if installCUDA {
				if err := models.InstallCUDA(command.Context(), a.progress); err != nil {
					return err
				}
			}
			if err := a.engines.Choose(command.Context(), a.home, false); err != nil {
				return err
			}
			checks := control.Doctor(command.Context(), a.storage(), a.temporal(), &a.engines)
			var rows [][]string
			for _, check := range checks {
				state := "ok"
				if !check.OK {
					state = "missing"
				}
				rows = append(rows, []string{state, check.Name, check.Detail})
				if !check.OK && check.Needed {
					failure = fmt.Errorf("no run can start until the %s is mended", check.Name)
				}
			}
			result := map[string]any{"ok": failure == nil, "checks": checks}
			return cmp.Or(a.print(result, func(w io.Writer) { report.Table(w, rows) }), failure)
		},
	}
	command.Flags().BoolVar(&installCUDA, "install-cuda", false,
		"first install JAX's CUDA plugin and NVIDIA's libraries, with pip")
	engineFlags(command, &a.engines)
	return command
}

func (a *app) bench() *cobra.Command {
	var w models.Workload
	var dtype string
	command := &cobra.Command{
		Use:   "bench [MODEL]",
		Short: "Measure how fast this machine samples from and trains a model",
		Example: "  marsflow bench Qwen/Qwen3-8B --devices auto --dtype bfloat16 --reply-tokens 2048 " +
			"--micro-batch-tokens 2048",
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			w.Model = append(args, "HuggingFaceTB/SmolLM2-135M-Instruct")[0]
			if dtype != "float32" && dtype != "bfloat16" {
				return fault.Inputf("--dtype must be float32 or bfloat16")
			}
			smallest := min(w.Groups, w.GroupSize, w.PromptTokens, w.ReplyTokens)
			if smallest < 1 || w.Rank < 0 || w.Rank > 4096 || w.MicroBatchTokens < 8 {
				return fault.Inputf("--groups, --group-size, --prompt-tokens and --reply-tokens must be at least 1, " +
					"--micro-batch-tokens at least 8, and --rank from 0 to 4096")
			}
			w.Half = dtype == "bfloat16"
			sampler, trainer, err := a.engines.Bench(command.Context(), w)
			if err != nil {
				return err
			}
			result := map[string]any{"workload": w, "sampler": sampler, "trainer": trainer}
			return a.print(result, func(out io.Writer) { writeSpeeds(out, sampler, trainer, w.TrainerOnly) })
		},
	}
	flags := command.Flags()
	flags.StringVar(&dtype, "dtype", "float32", "float32 or bfloat16")
	flags.IntVar(&w.Rank, "rank", 16, "of the adapter; 0 trains every weight")
	flags.IntVar(&w.Groups, "groups", 4, "prompts in the step")
	flags.IntVar(&w.GroupSize, "group-size", 8, "replies to each prompt")
	flags.IntVar(&w.PromptTokens, "prompt-tokens", 96, "the length of each prompt")
	flags.IntVar(&w.ReplyTokens, "reply-tokens", 128, "the length of each reply")
	flags.IntVar(&w.MicroBatchTokens, "micro-batch-tokens", 512, "as training.micro_batch_tokens")
	flags.BoolVar(&w.TrainerOnly, "trainer-only", false, "train on random replies, and sample nothing")
	a.modelFlags(command, func() bool { return !w.TrainerOnly })
	return command
}

func writeSpeeds(w io.Writer, sampler, trainer models.Speed, trainerOnly bool) {
	rows := [][]string{{"", "reply tokens/s", "GFLOP/s", "matrix multiply GFLOP/s", "share", "peak GB", "devices"}}
	if !trainerOnly {
		rows = append(rows, speedRow("sampler", sampler))
	}
	report.Table(w, append(rows, speedRow("trainer", trainer)))
	fmt.Fprintln(w)
	header := [][]string{{"", "program", "seconds", "share", "launches"}}
	report.Table(w, slices.Concat(header, profileRows("sampler", sampler), profileRows("trainer", trainer)))
}

func speedRow(name string, s models.Speed) []string {
	multiply, share, peak := "-", "-", "-" // another engine's devices are its own
	if s.MultiplyFlops > 0 {
		multiply, share = fmt.Sprintf("%.1f", s.MultiplyFlops/1e9), fmt.Sprintf("%.0f%%", 100*s.Flops/s.MultiplyFlops)
	}
	if s.PeakBytes > 0 {
		peak = fmt.Sprintf("%.2f", float64(s.PeakBytes)/1e9)
	}
	tokens, flops := fmt.Sprintf("%.0f", s.TokensPerSecond), fmt.Sprintf("%.1f", s.Flops/1e9)
	return []string{name, tokens, flops, multiply, share, peak, s.Devices}
}

// profileRows lists the programs that take a hundredth of the time or more, and then what is left.
func profileRows(name string, s models.Speed) (rows [][]string) {
	row := func(program string, seconds float64, launches int) []string {
		share := fmt.Sprintf("%.0f%%", 100*seconds/s.Seconds)
		return []string{name, program, fmt.Sprintf("%.2f", seconds), share, fmt.Sprint(launches)}
	}
	if len(s.Programs) == 0 {
		return nil
	}
	left, otherLaunches := s.Seconds, 0
	slowestFirst := func(a, b string) int { return cmp.Compare(s.Programs[b], s.Programs[a]) }
	for _, program := range slices.SortedFunc(maps.Keys(s.Programs), slowestFirst) {
		if seconds := s.Programs[program]; seconds >= s.Seconds/100 {
			rows = append(rows, row(program, seconds, s.Launches[program]))
			left -= seconds
		} else {
			otherLaunches += s.Launches[program]
		}
	}
	return append(rows, row("the rest", left, otherLaunches))
}
