package page

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/html"

	_ "github.com/marsflow/marsflow/activities" // registers the built-in recipes
	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/scripted"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/recipes"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(err error) { must(0, err) }

// record is a run that a test writes into a store.
type record struct {
	*runs.Run
	t      *testing.T
	folder string
}

func newRecord(t *testing.T, name, recipe string, assignments ...string) record {
	folder := t.TempDir()
	root := store.NewFolder(folder)
	run, _, err := runs.Create(t.Context(), root, name, must(scripted.Setup(t.Context(), root, name, recipe, 3, assignments...)), runs.Origin{})
	check(must(run, err).Record(t.Context(), runs.Running, ""))
	return record{run, t, filepath.Join(folder, "runs", name)}
}

// episode seals samples, by the groups that they name, and ends their episode.
func (r record) episode(number int, samples ...datasets.Sample) {
	shards, groups := map[string]runs.Shard{}, []runs.Group{}
	for _, s := range samples {
		s.Group = runs.GroupID(number, s.Group)
		shard := shards[s.Group]
		s.Sample, shard.Group = runs.SampleID(s.Group, len(shard.Samples)), runs.Group{ID: s.Group, Agent: s.Agent, Role: s.Role, State: runs.Uniform}
		shard.Samples = append(shard.Samples, s)
		shards[s.Group] = shard
	}
	for _, shard := range shards {
		groups = append(groups, must(r.Training().Seal(r.t.Context(), shard)).Group)
	}
	check(r.EndEpisode(r.t.Context(), number, time.Now(), groups))
}

func (r record) step(step int, tally rl.Tally) {
	must(r.PutCommit(r.t.Context(), runs.Commit{Agent: "policy", Step: step, Time: time.Now(), Tally: tally}))
}

func result(step int, e rl.Estimate) runs.EvalResult {
	return runs.EvalResult{ID: runs.ScheduledEval(step), Step: step, Problems: 3, Score: &e.Mean, Methods: map[string]runs.Method{runs.BySolver: {Average: e}}}
}

func (r record) read() Run { return must(Read(r.t.Context(), r.Run, must(r.Status(r.t.Context())))) }

func written(all ...Run) string {
	var page strings.Builder
	check(Write(&page, all))
	return page.String()
}

// requireText checks what a reader of a page sees, with each run of spaces as one.
func requireText(t *testing.T, page string, texts ...string) string {
	t.Helper()
	var words []string
	for n := range must(html.Parse(strings.NewReader(page))).Descendants() {
		if n.Type == html.TextNode && n.Parent.Data != "style" {
			words = append(words, strings.Fields(n.Data)...)
		}
	}
	seen := strings.Join(words, " ")
	for _, text := range texts {
		if !strings.Contains(seen, text) {
			t.Errorf("the page does not say %q: %.3000s", text, seen)
		}
	}
	if strings.Contains(page, "NaN") || strings.Contains(page, "Inf") || strings.Contains(page, "ZgotmplZ") {
		t.Error("the page holds a value that could not be drawn")
	}
	return seen
}

func TestEveryTextOfAModelOrAUserStaysText(t *testing.T) {
	const markup = `"></div></title></svg><script>alert(1)</script><img src="http://localhost/x">`
	r := newRecord(t, "test", "tree-search", "agents.other.model=scripted/model", "reward.kind=math", "roles.coder.system='"+markup+"'")
	turn := datasets.Turn{Text: markup, Tool: markup, Input: markup, Purpose: markup, Result: markup, Documents: []datasets.Document{{Title: markup}}}
	r.episode(0,
		datasets.Sample{Group: "a", Agent: markup, Node: 1, Prompt: markup, Completion: "reply " + markup + "\u202e\x1b", Feedback: markup, Error: markup},
		datasets.Sample{Group: "b", Turns: []datasets.Turn{turn}, Node: 2, Verdict: markup, Metrics: map[string]float64{markup: 1}})
	r.step(1, rl.Tally{runs.MetricOf + markup: {Sum: 1, Count: 1}, "undeclared" + markup: {Sum: 1, Count: 1}})
	check(r.Record(t.Context(), runs.Failed, markup))

	page := written(r.read(), newRecord(t, "other", "grpo").read())
	requireText(t, page, "reply "+markup+`\u202e\u001b`)
	for n := range must(html.Parse(strings.NewReader(page))).Descendants() {
		if n.Type == html.ElementNode && slices.Contains([]string{"script", "img", "image", "link", "iframe"}, n.Data) {
			t.Errorf("the page has the element %s", n.Data)
		}
		for _, a := range n.Attr {
			if a.Key == "src" || a.Key == "style" || a.Key == "href" && !strings.HasPrefix(a.Val, "#") {
				t.Errorf("the page has %s=%s", a.Key, a.Val)
			}
		}
	}
	if !strings.Contains(page, "default-src 'none'") || !strings.Contains(page, "<style>"+style+"</style>") {
		t.Error("the page lacks its policy, or its style is not the one that the policy names")
	}
}

func TestAStoredRunOfTheFirstFormatHasAPage(t *testing.T) {
	run := must(runs.Open(t.Context(), store.NewFolder("../../runs/testdata/format1"), "test"))
	requireText(t, written(record{Run: run, t: t}.read()), "test completed", "step 2 of 2", "6 episodes", "Episode 5", "policy trains")
}

func TestThePoolsAreShownWithTheirAdviceIfTheyHaveFigures(t *testing.T) {
	run := newRecord(t, "test", "grpo").read()
	requireText(t, written(run), "No worker has recorded its time")
	run.Pools = []runs.Pool{{Name: "sampler", Workers: 3, Busy: 0.97, Full: 0.5, WaitSeconds: 2}, {Name: "trainer", Workers: 1, Busy: 0.4}}
	run.Advice = &runs.Advice{Message: "Add <samplers>."}
	requireText(t, written(run), "sampler 3 97% 50% 2.0 s trainer 1 40% - 0.0 s", "Add <samplers>.")
}

func TestARunThatHasDoneNothingSaysSo(t *testing.T) {
	requireText(t, written(newRecord(t, "test", "solve-verify-correct").read()), "no problems are held out", "No group has been sealed", "No episode has ended")
}

func TestAChangeIsCalledClearOnlyIfTheIntervalsAreApart(t *testing.T) {
	low, middle, high := rl.Estimate{Mean: 0.1, Low: 0, High: 0.3}, rl.Estimate{Mean: 0.4, Low: 0.2, High: 0.6}, rl.Estimate{Mean: 0.7, Low: 0.5, High: 0.9}
	fewer := result(5, high)
	fewer.Problems = 1
	for want, evals := range map[string][]runs.EvalResult{
		"It rose": {result(0, low), result(5, high)}, "It fell": {result(0, high), result(5, low)}, "overlap": {result(0, low), result(5, middle)},
		"Only step 0": {result(0, low)}, "do not compare": {result(0, low), fewer}, "no score": {result(0, low), {Step: 5}},
	} {
		if got := newScores("grpo", evals).Conclusion; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheVerifiersHitsAndMissesAreCountedEarlyAndLate(t *testing.T) {
	r := newRecord(t, "test", "solve-verify-correct")
	for step, flagged := range []float64{10, 20, 0} {
		r.step(step+1, rl.Tally{"team/no_verdict": {Count: 50}, "team/wrong_flagged": {Sum: flagged, Count: 40}, "team/right_passed": {Sum: 9, Count: 10}})
	}
	requireText(t, written(r.read()), "wrong flagged 37.5% of 80 0% of 40 25% of 120 right passed 90% of 20 90% of 10 90% of 30")
}

// debate registers a recipe that the page can know nothing of.
func debate(t *testing.T) {
	builtIn := recipes.All()
	t.Cleanup(func() {
		config.ForgetRecipes()
		check(recipes.Register(builtIn...))
	})
	check(recipes.Register(&recipes.Recipe{
		Name: "debate", Episode: func(recipes.Episode) error { return nil },
		Roles: []recipes.Role{{Name: "speaker", Prompt: "{{ question }}"}, {Name: "critic", Prompt: "?", PassScore: 0.5}},
		View: recipes.View{Metrics: []recipes.Metric{
			{Name: "won", Label: "debates won", Share: true, Chart: "Outcomes", Note: "Who prevails."},
			{Name: "lost", Label: "debates lost", Share: true, Chart: "Outcomes"},
			{Name: "time/", Label: "time of ", WholeRun: true},
		}},
	}))
}

func debateRecord(t *testing.T) record {
	r := newRecord(t, "talk", "debate")
	r.episode(0, datasets.Sample{Group: "a", Role: "speaker", Reward: new(0.5)}, datasets.Sample{Group: "b", Role: "critic", Reward: new(0.5)})
	r.step(1, rl.Tally{"lost": {Sum: 1, Count: 4}, "time/critic": {Sum: 6, Count: 2}, "words": {Sum: 5, Count: 2}})
	must(r.PutEvalResult(t.Context(), result(0, rl.Estimate{Mean: 0.5})))
	return r
}

func TestEachRecipeOnAPageHasItsOwnSection(t *testing.T) {
	debate(t)
	talk, tree := debateRecord(t), newRecord(t, "tree", "tree-search", "agents.other.model=scripted/model", "reward.kind=math")
	tree.step(1, rl.Tally{"tree/depth": {Sum: 3, Count: 2}})
	page := written(talk.read(), tree.read())
	seen := requireText(t, page, "Speaker alone", "The recipe's metrics talk",
		"debates lost 25% of 4 – 25% of 4 time of critic – – 3.00 words 2.50 – 2.50 Outcomes: debates lost",
		"Who prevails. Words", "How the trees grow tree", "mean depth of a node 1.50 – 1.50 Mean depth of a node")
	if strings.Contains(seen, "Time of critic") || strings.Contains(seen, "debates won") {
		t.Errorf("a metric of the whole run has a chart, or one that was not measured is shown: %s", seen)
	}
	if !strings.Contains(page, `-a-0" class="reply unsure"`) || !strings.Contains(page, `-b-0" class="reply good"`) {
		t.Error("a role's own pass score does not decide its tone")
	}
}

func TestARunWhoseRecipeIsMissingIsShownWithPlainNames(t *testing.T) {
	debate(t)
	r := debateRecord(t)
	config.ForgetRecipes()
	r.Run = must(runs.Open(t.Context(), store.NewFolder(filepath.Join(r.folder, "../..")), "talk"))
	requireText(t, written(r.read()), "First reply alone", "lost 0.25 – 0.25 time/critic 3.00 – 3.00", "critic 0.50 · speaker 0.50")
}

func TestSeveralRunsShareChartsAndShowOnlyTheSettingsThatDiffer(t *testing.T) {
	a, b := newRecord(t, "a", "grpo"), newRecord(t, "b", "grpo", "training.learning_rate=0.5")
	for i, r := range []record{a, b} {
		r.step(1, rl.Tally{runs.RewardOf + "solver": {Sum: float64(i), Count: 1}})
		must(r.PutEvalResult(t.Context(), result(0, rl.Estimate{})))
		must(r.PutEvalResult(t.Context(), result(1, rl.Estimate{Mean: 0.25 * float64(i+1), High: 1})))
	}
	requireText(t, written(a.read(), b.read()), "Solver alone, change +0.250 +0.500 Setting training.learning_rate 0.0002 0.5 Learning")
	reward := curves([]Run{a.read(), b.read()})[learning][1]
	if reward.Title != "Reward: solver" || reward.Lines[0].Path != "346,158" || reward.Lines[1].Path != "346,8" || reward.Lines[1].Colour != 1 {
		t.Errorf("got %s with %+v and %+v", reward.Title, reward.Lines[0], reward.Lines[1])
	}
}

func TestATrajectoryShowsItsCallsAndWhatWasDistilled(t *testing.T) {
	r := newRecord(t, "test", "dual-system", "dual_system.tools=[python]")
	call := datasets.Turn{Text: "look", Tool: "search", Input: "river", Purpose: "why", Documents: []datasets.Document{{ID: "d7"}}, Distillations: []string{"x"}, Result: "Osk"}
	r.episode(0,
		datasets.Sample{Group: "system2", Role: "system2", Reward: new(1.0), Turns: []datasets.Turn{call, {Text: "done"}}},
		datasets.Sample{Group: "system1", Role: "system1", Parent: "00000000/system2/0", Completion: "Osk"})
	requireText(t, written(r.read()), "turn 1 look call search: river purpose: why found d7 distilled Osk turn 2 done", "system1/0, on system2/0")
}

func TestATreesParentsLieBetweenTheirChildren(t *testing.T) {
	drawn := newTree(runs.Transcript{Replies: []runs.Reply{
		{ID: "a", Node: 1}, {ID: "b", Node: 2}, {ID: "c", Node: 3, Parent: "a"}, {ID: "d", Node: 4, Parent: "a"},
	}}, config.Defaults("tree-search"))
	var places []string
	for _, n := range drawn.Nodes {
		places = append(places, fmt.Sprint(n.Node, n.X, n.Y))
	}
	if want := []string{"3 268 17", "4 268 51", "1 100 34", "2 100 85"}; !slices.Equal(places, want) || drawn.Height != 102 || len(drawn.Edges) != 4 {
		t.Errorf("got %q in %+v", places, drawn)
	}
}

func TestAShortRunShowsItsUnfinishedEpisodesToo(t *testing.T) {
	r := newRecord(t, "test", "grpo")
	r.episode(0, datasets.Sample{Group: "solver", Completion: "so far"})
	r.episode(1, datasets.Sample{Group: "solver"})
	check(os.Remove(filepath.Join(r.folder, "episodes/00000000.json")))
	if seen := requireText(t, written(r.read()), "Episode 0 unfinished", "so far", "Episode 1"); strings.Count(seen, "unfinished") != 1 {
		t.Errorf("got %s", seen)
	}
}

func TestADamagedEpisodeIsNamedAndTheRestIsShown(t *testing.T) {
	r := newRecord(t, "test", "grpo")
	r.episode(0, datasets.Sample{Group: "solver"})
	r.episode(1, datasets.Sample{Group: "solver", Completion: "still here"})
	check(os.Truncate(filepath.Join(r.folder, "rollouts/00000000/solver.parquet"), 10))
	requireText(t, written(r.read()), "It cannot be read: rollouts/00000000/solver.parquet", "still here")
}

func TestUptimeSkipsTheTimeThatARunWasDown(t *testing.T) {
	second := func(n int64) time.Time { return time.Unix(n, 0) }
	events := []runs.Event{
		{Time: second(100), State: runs.Running}, {Time: second(110), State: runs.Stopped},
		{Time: second(1000), State: runs.Running}, // and killed, some time after its last trace
		{Time: second(5000), State: runs.Running}, {Time: second(5005), State: runs.Completed},
	}
	r := Run{Setup: runs.Setup{Settings: config.Defaults("grpo")}, Uptime: newUptime(events, []time.Time{second(105), second(1020), second(1003)})}
	if got := []float64{r.Uptime.seconds(second(105)), r.Uptime.seconds(second(1003)), r.Uptime.Length()}; !slices.Equal(got, []float64{5, 13, 35}) {
		t.Errorf("got %v", got)
	}
	r.sampled = []period{{second(100), second(110)}, {second(105), second(105)}}
	bars := r.Timeline().Lanes[0].Bars // 95 bins cover 35 s
	if len(bars) != 28 || bars[12].Tip != "1 episode" || bars[13].Tip != "2 episodes" {
		t.Errorf("got %+v", bars)
	}
	r.From = runs.Origin{Run: "earlier", Step: 4}
	requireText(t, written(r), "ran for 35s 2 restarts from earlier@4")
	marks := r.Timeline().Restarts
	if len(marks) != 2 || !strings.HasSuffix(marks[0].Label, "14m50s after it was stopped") || !strings.HasSuffix(marks[1].Label, "1h6m after it was interrupted") {
		t.Errorf("got %+v", marks)
	}
}

func TestAnAxisHoldsItsValuesBetweenRoundNumbers(t *testing.T) {
	for bounds, want := range map[[2]float64]string{
		{0, 0}: "0 0.2 0.4 0.6 0.8 1", {0.1, 0.3}: "0 0.1 0.2 0.3", {-1.2, 0.4}: "-1.5 -1 -0.5 0 0.5", {-3, -2}: "-3 -2 -1 0",
		{0, 3e-7}: "0 1e-07 2e-07 3e-07", {0, 31000}: "0 10k 20k 30k 40k",
	} {
		s, step := roundScale(bounds[0], bounds[1], 0, 100)
		var labels []string
		for _, mark := range s.ticks(step, number) {
			labels = append(labels, mark.Label)
		}
		if got := strings.Join(labels, " "); got != want {
			t.Errorf("%v: got %s", bounds, got)
		}
	}
}

func TestALongRunCostsABoundedPageAndBoundedReads(t *testing.T) {
	const episodes, steps = 10_000, 5_000
	r := newRecord(t, "test", "grpo")
	var long []datasets.Sample
	for i := range 200 {
		long = append(long, datasets.Sample{Group: fmt.Sprint("solver", i%5), Completion: strings.Repeat("word ", 2000)})
	}
	r.episode(0, long...)
	began := time.Now()
	for i := 1; i < episodes; i++ { // not through the store, which waits for the disk
		data := must(json.Marshal(runs.Episode{Episode: i, Ended: began.Add(time.Duration(i) * time.Second)}))
		check(os.WriteFile(filepath.Join(r.folder, fmt.Sprintf("episodes/%08d.json", i)), data, 0o600))
	}
	var reads atomic.Int32
	r.Store = scripted.Store{Store: r.Store, Around: func(_, _ string, proceed func() error) error { reads.Add(1); return proceed() }}
	run := must(Read(t.Context(), r.Run, runs.Status{Episodes: episodes}))
	for step := 1; step <= steps; step++ {
		at := began.Add(time.Duration(step) * time.Second)
		run.commits["policy"] = append(run.commits["policy"], runs.Commit{Step: step, Began: at.Add(-time.Second), Time: at})
	}
	page := written(run)
	requireText(t, page, "Episode 9999", "8000 characters left out", "Replies left out", "the mean of up to 50")
	if t.Logf("%d bytes, after %d reads", len(page), reads.Load()); len(page) > 250_000 || reads.Load() > timedEpisodes+50 {
		t.Fail()
	}
}
