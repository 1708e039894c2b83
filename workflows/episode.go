package workflows

import (
	"cmp"
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"strings"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/activities"
	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/recipes"
)

// EpisodeInput is the input of every recipe's workflow.
type EpisodeInput struct {
	Plan    activities.Plan `json:"plan"`
	Episode int             `json:"episode"`
}

// runEpisode runs a recipe on one problem, and then records that the episode has ended.
func runEpisode(ctx workflow.Context, input EpisodeInput) error {
	run := input.Plan.Run
	e := newEpisode(ctx, input.Plan, input.Episode)
	report := &reporter{run: run, episode: input.Episode, local: !e.begunEarlier}
	e.onSealed = func(ctx workflow.Context, sealed recipes.Sealed) { report.sealed(ctx, sealed.Group) }
	workflow.Go(ctx, report.sendSealed)
	err := e.runRecipe(func() error { return e.recipe.Episode(e) })
	report.stop(ctx)
	if err == nil {
		slices.SortFunc(e.groups, func(a, b runs.Group) int { return strings.Compare(a.ID, b.ID) })
		return report.end(ctx, e.groups)
	}
	if !temporal.IsCanceledError(err) {
		// The Run may start an episode just as an earlier workflow ends it and removes its work. Its record stands.
		var found activities.Finding
		ref := activities.EpisodeRef{Run: run, Episode: input.Episode}
		_ = executeControl(ctx, "look for the episode's record", activity.FindEpisode, ref, &found)
		if found.Ended {
			e.groups, err = found.Groups, nil
		}
	}
	return notifyEnd(ctx, run, update{Episode: input.Episode, Groups: e.groups}, err)
}

// episode implements recipes.Episode, for training and for an evaluation. Each parallel branch has its own context.
type episode struct {
	ctx workflow.Context
	*episodeState
}

type episodeState struct {
	plan     activities.Plan
	recipe   *recipes.Recipe
	settings any
	number   int // in an evaluation, of the problem
	eval     string
	prefix   string // of its groups' names, which tells an evaluation's attempts apart
	size     int    // of its groups, by default
	onSealed func(workflow.Context, recipes.Sealed)
	// begunEarlier says that a release without local activities and sticky queues began the workflow.
	begunEarlier bool
	stickyQueues map[stickyKey]string

	generated map[string]bool // by name
	unsealed  map[string]recipes.GroupRequest
	groups    []runs.Group
	pending   int // activities
}

func newEpisode(ctx workflow.Context, plan activities.Plan, number int) episode {
	recipe := recipeOf(plan)
	//workflowcheck:ignore it only decodes the plan's JSON
	settings, err := plan.RecipeSettings()
	if err != nil {
		panic(err) // as in recipeOf: this worker has another version of the recipe
	}
	version := workflow.GetVersion(ctx, "local-activities-and-sticky-queues", workflow.DefaultVersion, 1)
	return episode{ctx, &episodeState{
		begunEarlier: version == workflow.DefaultVersion, stickyQueues: map[stickyKey]string{},
		plan: plan, recipe: recipe, settings: settings, number: number, size: plan.GroupSize,
		onSealed:  func(workflow.Context, recipes.Sealed) {},
		generated: map[string]bool{}, unsealed: map[string]recipes.GroupRequest{},
	}}
}

// runRecipe runs the whole of a recipe's work on a problem.
func (e episode) runRecipe(work func() error) error {
	if err := e.recoverFrom(work); err != nil {
		return err
	}
	for _, name := range workflow.DeterministicKeys(e.unsealed) {
		if e.unsealed[name].Into == "" {
			return e.misuse("generates %s, and never seals it", name)
		}
	}
	return nil
}

// recoverFrom turns a panic into an error, which stops the run with a message. Temporal would retry it in silence.
func (e episode) recoverFrom(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			//workflowcheck:ignore only the message has the stack
			_, stack, _ := strings.Cut(string(debug.Stack()), "\npanic(")
			err = e.misuse("panicked: %v\npanic(%.800s", cause, stack)
		}
	}()
	return work()
}

func (e episode) Settings() any { return e.settings }

func (e episode) Seed(choice string) uint64 {
	return rl.Seed(e.plan.Seed, runs.GroupID(e.number, e.prefix+choice))
}

func (e episode) Queues() recipes.Queues {
	p := e.plan
	return recipes.Queues{Sampler: p.SamplerQueues, Agent: p.AgentQueues, Score: p.ScoreQueue, Tools: queues.Tools}
}

func (e episode) Record(groups ...runs.Group) { e.groups = append(e.groups, groups...) }

func (e episode) Parallel(count int, f func(e recipes.Episode, i int) error) error {
	return inParallel(e.ctx, count, func(ctx workflow.Context, i int) error {
		return e.recoverFrom(func() error { return f(episode{ctx, e.episodeState}, i) })
	})
}

func (e episode) Place(group recipes.GroupRequest) recipes.GroupRequest {
	if group.Run == (runs.Ref{}) {
		group.Run, group.Eval, group.Episode = e.plan.Run, e.eval, e.number
		group.Name, group.Size = e.prefix+group.Name, cmp.Or(group.Size, e.size)
		if group.Into != "" {
			group.Into = e.prefix + group.Into
		}
	}
	return group
}

func (e episode) Execute(own recipes.AnyActivity, queue, summary string, input, result any) error {
	bound := own.Bind(nil)
	name := bound.Name
	if own != recipes.RunReward && !slices.Contains(e.recipe.Activities, own) {
		return e.misuse("calls %s, which is not among its Activities", name)
	}
	if queue == "" {
		return e.misuse("calls %s with no queue", name)
	}
	if request, ok := input.(interface{ Request() recipes.GroupRequest }); ok {
		if err := e.checkName(request.Request()); err != nil {
			return err
		}
		if bound.Sticky && !e.begunEarlier {
			return e.executeSticky(stickyKey{queue, name, request.Request().Name}, summary, input, result)
		}
	}
	return e.execute(queue, summary, name, input, result)
}

// maxPending is how many pending activities Temporal allows a workflow. Only tests change it.
var maxPending = 2000

// execute runs an activity on a sampler or a tools worker.
func (e episode) execute(queue, summary string, name, input, result any) error {
	return e.withRoom(func() error {
		ctx := withActivityOptions(e.ctx, queue, summary, e.plan.HeartbeatTimeout)
		return workflow.ExecuteActivity(ctx, name, input).Get(ctx, result)
	})
}

// withRoom waits until the workflow may have another pending activity, which run then starts and waits for.
func (e episode) withRoom(run func() error) error {
	if err := workflow.Await(e.ctx, func() bool { return e.pending < maxPending }); err != nil {
		return err
	}
	e.pending++
	defer func() { e.pending-- }()
	return run()
}

// checkName refuses what cannot be part of a key in the store.
func (e episode) checkName(group recipes.GroupRequest) error {
	//workflowcheck:ignore it only matches a pattern
	if err := config.CheckName(group.Name); err != nil {
		return e.misuse("asks for a group or a step named %v", err)
	}
	return nil
}

func (e episode) misuse(format string, args ...any) error {
	return fmt.Errorf("the recipe %s %s", e.recipe.Name, fmt.Sprintf(format, args...))
}

func (e episode) Sample(group recipes.GroupRequest, scorer *recipes.Scorer) ([]recipes.Reply, error) {
	if _, err := e.Generate(group); err != nil {
		return nil, err
	}
	return e.Seal(group, scorer)
}

func (e episode) Generate(group recipes.GroupRequest) (ids []string, err error) {
	group = e.Place(group)
	queue := e.plan.SamplerQueues[group.Role]
	if group.Agent != "" {
		queue = e.plan.AgentQueues[group.Agent]
	}
	role := e.recipe.Role(group.Role)
	switch {
	case e.generated[group.Name]:
		return nil, e.misuse("asks for two groups named %s", group.Name)
	case e.checkName(group) != nil:
		return nil, e.checkName(group)
	case queue == "" || role.Name == "":
		return nil, e.misuse("has no role %q, or no agent %q for it", group.Role, group.Agent)
	case group.Size < 1:
		return nil, e.misuse("asks for %d replies in %s", group.Size, group.Name)
	}
	for _, input := range workflow.DeterministicKeys(group.Inputs) {
		if !slices.Contains(role.Inputs, input) {
			return nil, e.misuse("gives the %s the input %q, which is not among its Inputs", role.Name, input)
		}
	}
	e.generated[group.Name], e.unsealed[group.Name] = true, group
	for row := range group.Size {
		ids = append(ids, group.ReplyID(row))
	}
	return ids, e.execute(queue, summaryOf(group), activity.Generate, group, nil)
}

func (e episode) Seal(group recipes.GroupRequest, scorer *recipes.Scorer) ([]recipes.Reply, error) {
	group = e.Place(group)
	return e.seal(group, func(summary string, sealed *recipes.Sealed) error {
		if scorer == recipes.RunReward && e.sealsLocally(group) {
			var local *recipes.Sealed
			err := tryLocally(e.ctx, summary, activities.SealLocally, group).Get(e.ctx, &local)
			if err == nil && local != nil {
				*sealed = *local
				return nil
			}
		}
		return e.Execute(scorer, e.plan.ScoreQueue, summary, group, sealed)
	})
}

// sealsLocally leaves out a part of a group, whose shard may be gone by the time that a workflow task is tried again,
// and evaluations, where one workflow scores many groups at once.
func (e episode) sealsLocally(group recipes.GroupRequest) bool {
	return e.plan.QuickRewards && !e.begunEarlier && group.Into == "" && e.eval == ""
}

func (e episode) SealWith(group recipes.GroupRequest, rewards []*float64) ([]recipes.Reply, error) {
	request := activities.RewardsRequest{GroupRequest: e.Place(group), Rewards: rewards}
	if len(rewards) != request.Size || slices.ContainsFunc(rewards, isNotFinite) {
		return nil, e.misuse("must give each of the %d replies of %s a finite reward, or nil", request.Size, group.Name)
	}
	return e.seal(request.GroupRequest, func(summary string, sealed *recipes.Sealed) error {
		return e.execute(e.plan.ScoreQueue, summary, activity.SealRewards, request, sealed)
	})
}

func isNotFinite(reward *float64) bool {
	return reward != nil && (math.IsNaN(*reward) || math.IsInf(*reward, 0))
}

func (e episode) seal(group recipes.GroupRequest, score func(string, *recipes.Sealed) error) ([]recipes.Reply, error) {
	if _, open := e.unsealed[group.Name]; !open {
		return nil, e.misuse("seals %s, which it has not generated, or has sealed already", group.Name)
	}
	delete(e.unsealed, group.Name)
	var sealed recipes.Sealed
	if err := score("score "+summaryOf(group), &sealed); err != nil {
		return nil, err
	}
	if group.Into == "" {
		e.Record(sealed.Group)
		e.onSealed(e.ctx, sealed)
	}
	return sealed.Samples, nil
}

func summaryOf(group recipes.GroupRequest) string {
	summary := fmt.Sprintf("%s: %d replies", group.Name, group.Size)
	if group.Size == 1 {
		summary = group.Name + ": 1 reply"
	}
	if group.Eval != "" {
		summary = fmt.Sprintf("problem %d, %s", group.Episode, summary)
	}
	return cmp.Or(group.Summary, summary)
}
