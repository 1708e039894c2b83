package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/recipes"
)

const shownSteps = 5

// Status writes a run's state, its last steps, and its scores before and after training.
func Status(w io.Writer, s runs.Status) {
	fmt.Fprintf(w, "Run %s (%s) is %s, at step %d of %d.\n", s.Run, s.Recipe, s.State, s.Step, s.TargetSteps)
	if s.Reason != "" {
		fmt.Fprintln(w, "Reason:", Plain(s.Reason))
	}
	for _, wait := range s.WaitingFor {
		fmt.Fprintln(w, "Waiting for", Plain(wait))
	}
	if s.Link != "" {
		fmt.Fprintln(w, s.Link)
	}
	fmt.Fprintf(w, "Groups: %s.\n", s.Groups)
	metrics := Metrics(s.Recipe, s.RecipeMetrics)
	for i, metric := range metrics {
		metrics[i].Column = metric.Column && !metric.WholeRun
	}
	if recent := s.Steps[max(len(s.Steps)-shownSteps, 0):]; len(recent) > 0 && s.Supervised {
		spacedTable(w, lossRows(recent))
	} else if len(recent) > 0 {
		spacedTable(w, stepRows(recent, Recipe(s.Recipe).Roles, metrics))
	}
	saves(w, s)
	pools(w, s)
	spacedTable(w, metricRows(metrics, s.RecipeMetrics))
	if len(s.Evals) > 0 {
		beforeAndAfter(w, s.Recipe, s.Evals)
	}
	for _, warning := range s.Warnings {
		fmt.Fprintf(w, "\nWarning: %s.\n", Plain(strings.TrimSuffix(warning.Message, ".")))
	}
}

// saves writes each agent's newest replay, and how far its saved optimiser lags.
func saves(w io.Writer, s runs.Status) {
	for _, agent := range slices.Sorted(maps.Keys(s.Agents)) {
		for _, step := range slices.Backward(s.Steps) {
			if step.Agent == agent && step.Replay != nil {
				fmt.Fprintln(w, replayed(step))
				break
			}
		}
		if a := s.Agents[agent]; a.Unsaved > 0 {
			fmt.Fprintf(w, "The optimiser of %s was last saved at step %d. "+
				"A trainer that starts now replays the steps since.\n", agent, a.Step-a.Unsaved)
		}
	}
}

func replayed(s runs.Step) string {
	return fmt.Sprintf("Before step %d, %s replayed the steps since %d, "+
		"with a gap of %.2g to the published weights.", s.Step, s.Agent, s.Replay.From, s.Replay.Gap)
}

// stepRows has a column for the reward of each role that acted, in the recipe's order, and then the metrics' columns.
func stepRows(steps []runs.Step, order []recipes.Role, metrics []recipes.Metric) [][]string {
	acted := map[string]float64{}
	var means []map[string]float64
	for _, step := range steps {
		maps.Copy(acted, step.Reward)
		means = append(means, step.RecipeMetrics)
	}
	position := func(role string) int {
		return slices.IndexFunc(order, func(r recipes.Role) bool { return r.Name == role })
	}
	roles := slices.Sorted(maps.Keys(acted))
	slices.SortStableFunc(roles, func(a, b string) int { return position(a) - position(b) })
	rows := metricColumns(metrics, means...)
	rows[0] = slices.Concat([]string{"step", "agent", "seconds"}, roles, rows[0])
	for i, step := range steps {
		row := []string{fmt.Sprint(step.Step), step.Agent, fmt.Sprintf("%.1f", step.Seconds)}
		for _, role := range roles {
			if reward, ok := step.Reward[role]; ok {
				row = append(row, score(&reward))
			} else {
				row = append(row, score(nil))
			}
		}
		rows[i+1] = append(row, rows[i+1]...)
	}
	return rows
}

func beforeAndAfter(w io.Writer, recipe string, evals []runs.EvalResult) {
	first, last := evals[0], evals[len(evals)-1]
	rows := [][]string{{fmt.Sprint(last.Problems, " held-out problems"), fmt.Sprintf("before (step %d)", first.Step)}}
	if len(evals) > 1 {
		rows[0] = append(rows[0], fmt.Sprintf("after (step %d)", last.Step), "change")
	}
	if last.Supervised {
		rows = heldOutRows(rows[0], first, last)
	}
	for _, method := range Methods(recipe, first) {
		before, had := first.Methods[method.Key]
		after, has := last.Methods[method.Key]
		if row := []string{method.Name, Interval(before.Average)}; had && len(evals) == 1 {
			rows = append(rows, row)
		} else if had && has {
			change := fmt.Sprintf("%+.3f", after.Average.Mean-before.Average.Mean)
			rows = append(rows, append(row, Interval(after.Average), change))
		}
	}
	spacedTable(w, rows)
	if best := BestScore(evals); best != "" {
		fmt.Fprintln(w, best)
	}
	unscored(w, last)
}

// BestScore says which evaluation was the best, unless that was the last.
func BestScore(evals []runs.EvalResult) string {
	best, found := runs.Best(evals)
	switch {
	case !found || best.Step == evals[len(evals)-1].Step:
		return ""
	case best.Supervised:
		return fmt.Sprintf("The lowest loss is %s, at step %d.", score(best.Loss), best.Step)
	}
	return fmt.Sprintf("The best score is %s, at step %d.", score(best.Score), best.Step)
}

// Runs writes a line for each run.
func Runs(w io.Writer, all []runs.Status) {
	if len(all) == 0 {
		fmt.Fprintln(w, "The store has no runs.")
		return
	}
	rows := [][]string{{"run", "state", "recipe", "step", "score"}}
	for _, s := range all {
		latest := score(nil)
		if len(s.Evals) > 0 {
			latest = headline(s.Evals[len(s.Evals)-1])
		}
		step := fmt.Sprintf("%d/%d", s.Step, s.TargetSteps)
		rows = append(rows, []string{s.Run, string(s.State), s.Recipe, step, latest})
	}
	Table(w, rows)
}

// Audit writes what an audit found.
func Audit(w io.Writer, a runs.Audit) {
	fmt.Fprintf(w, "Run %s: %d commits, %d checkpoints kept and %d pruned, %d episodes, "+
		"%d shards, %d groups trained.\n", a.Run, a.Commits, a.Kept, a.Pruned, a.Episodes, a.Shards, a.Trained)
	for _, fault := range a.Faults {
		fmt.Fprintln(w, oneLine(fault.Key+": "+fault.Problem))
	}
	if a.OK {
		fmt.Fprintln(w, "Nothing is missing, altered or trained twice.")
	}
}

// Interval writes an estimate with its bounds.
func Interval(e rl.Estimate) string { return fmt.Sprintf("%.3f (%.3f to %.3f)", e.Mean, e.Low, e.High) }

// Eval writes an evaluation's result.
func Eval(w io.Writer, r runs.EvalResult) {
	if r.Supervised {
		heldOutLoss(w, r)
		return
	}
	fmt.Fprintf(w, "Step %d, on %d distinct problems, with 95%% intervals:\n\n", r.Step, r.Problems)
	rows := [][]string{{"", fmt.Sprint("avg@", r.Samples), fmt.Sprint("pass@", r.Samples), "tokens"}}
	for _, method := range Methods(r.Recipe, r) {
		if m, ok := r.Methods[method.Key]; ok {
			rows = append(rows, []string{method.Name, Interval(m.Average), Interval(m.Pass), fmt.Sprint(m.Tokens)})
		}
	}
	Table(w, rows)
	rows = [][]string{{"data_source", "score"}}
	for _, source := range slices.Sorted(maps.Keys(r.Sources)) {
		rows = append(rows, []string{source, score(new(r.Sources[source]))})
	}
	if len(r.Sources) > 0 {
		spacedTable(w, rows)
	}
	metrics := Metrics(r.Recipe, r.RecipeMetrics)
	spacedTable(w, metricColumns(metrics, r.RecipeMetrics))
	spacedTable(w, metricRows(metrics, r.RecipeMetrics))
	if len(r.Endings) > 0 {
		var endings []string
		for _, ending := range slices.Sorted(maps.Keys(r.Endings)) {
			endings = append(endings, fmt.Sprint(r.Endings[ending], " ", strings.ReplaceAll(ending, "_", " ")))
		}
		fmt.Fprintf(w, "\nThe loop ended: %s.\n", strings.Join(endings, ", "))
	}
	unscored(w, r)
}

func unscored(w io.Writer, r runs.EvalResult) {
	if r.Unscored > 0 && r.Supervised {
		fmt.Fprintf(w, "\nWarning: %s\n", Plain(RowsLeftOut(r)))
	} else if r.Unscored > 0 {
		fmt.Fprintf(w, "\nWarning: %d attempts could not be scored, and count in no score: %s\n",
			r.Unscored, Plain(r.Error))
	}
}
