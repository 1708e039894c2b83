package torch

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/internal/pretrained"
	"github.com/marsflow/marsflow/models/sizing"
)

// idleSteps is how many steps of other agents an agent stays loaded for. That frees the agents of runs that have ended.
const idleSteps = 32

// model is a model on the ranks.
type model struct {
	number int
	base   engine.Base
	shapes map[string][]int // of the stored tensors that it has, which leaves out a vision tower
	shape  sizing.Shape
	hybrid bool // some layers have linear attention
}

// shapeOf is near enough to plan by: it takes linear attention for plain, and leaves out a shared expert.
func shapeOf(c pretrained.Config) sizing.Shape {
	shape := sizing.Shape{
		Layers: c.Layers, Width: c.Width, Vocabulary: c.Vocabulary, Tied: c.Tied,
		Heads: c.Heads, KeyHeads: c.KeyHeads, HeadWidth: c.HeadWidth, MLPWidth: c.MLPWidth,
	}
	if c.Experts > 0 {
		shape.MLPWidth, shape.Experts, shape.Chosen, shape.ExpertWidth = 0, c.Experts, c.TopK, c.ExpertWidth
	}
	return shape
}

// agent is an agent on the ranks, with its optimiser's state.
type agent struct {
	number  int
	weights engine.Weights
	model   *model           // which it shares with others if it has an adapter
	frozen  *model           // the base model, if it has an adapter or has needed a KL reference
	shapes  map[string][]int // of the tensors that it trains

	state    string // the name of what it holds; empty while a step changes it
	lastStep int
}

// residentState is what a group holds. It is lost with the group.
type residentState struct {
	mu     sync.Mutex // for agents and their states, which Holds reads during a step
	agents map[string]*agent

	frozen  map[string]*model // by frozenKey
	numbers int               // that have been given out
	steps   int               // that have been published
}

func newResidentState() residentState {
	return residentState{agents: map[string]*agent{}, frozen: map[string]*model{}}
}

func frozenKey(weights engine.Weights) string { return fmt.Sprint(weights.Model, " ", weights.Half) }

func (r *residentState) newNumber() int {
	r.numbers++
	return r.numbers
}

// agentWithState returns the agent that holds a state, if any does.
func (r *residentState) agentWithState(state string) *agent {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range r.agents {
		if state != "" && a.state == state {
			return a
		}
	}
	return nil
}

func (r *residentState) setState(a *agent, state string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a.state, a.lastStep = state, r.steps
	r.agents[a.weights.Agent] = a
}

// Holds implements engine.Resident.
func (t *Trainer) Holds(state string) bool {
	g := t.current()
	return g != nil && g.agentWithState(state) != nil
}

// evictUnused frees what is held for an agent that is about to be loaded, agents that are idle or in no known state,
// and the frozen models that neither it nor any other agent can use.
func (g *group) evictUnused(ctx context.Context, next engine.Weights) error {
	g.mu.Lock()
	maps.DeleteFunc(g.agents, func(name string, a *agent) bool {
		return name == next.Agent || a.state == "" || g.steps-a.lastStep > idleSteps
	})
	g.mu.Unlock()
	models, agents := []int{}, []int{}
	needed := map[*model]bool{g.frozen[frozenKey(next)]: true}
	for _, a := range g.agents {
		models = append(models, a.model.number)
		agents = append(agents, a.number)
		needed[a.frozen] = true
	}
	maps.DeleteFunc(g.frozen, func(_ string, m *model) bool { return !needed[m] })
	for _, m := range g.frozen {
		models = append(models, m.number)
	}
	return g.runCommand(ctx, "keep", arguments{"models": models, "agents": agents}, nil)
}

// prepare puts the state that the step starts from on the ranks, unless it is there.
func (s *step) prepare(ctx context.Context) (err error) {
	s.agent = s.agentWithState(s.State)
	if s.agent == nil {
		if s.Unsaved {
			return fmt.Errorf("the trainer no longer holds the optimiser's state, which must be replayed")
		} else if s.agent, err = s.loadAgent(ctx); err != nil {
			return err
		}
	}
	s.setState(s.agent, "")
	if s.Loss.KL != 0 {
		s.agent.frozen, err = s.frozenModel(ctx)
	}
	return err
}

func (s *step) loadAgent(ctx context.Context) (a *agent, err error) {
	if err := s.evictUnused(ctx, s.From); err != nil {
		return nil, err
	}
	a = &agent{number: s.newNumber(), weights: s.From}
	if s.From.Rank > 0 {
		err = s.loadAdapter(ctx, a)
	} else {
		err = s.loadFullWeights(ctx, a)
	}
	if err != nil || s.Optimizer == nil {
		return a, err
	}
	return a, s.sendOptimizer(ctx, a, s.Optimizer)
}

func (s *step) loadFullWeights(ctx context.Context, a *agent) (err error) {
	if a.model, err = s.loadModel(ctx, true, s.From.Open); err != nil {
		return err
	}
	a.shapes = a.model.shapes
	args := arguments{"agent": a.number, "model": a.model.number, "adapter": nil, "scale": 0}
	return s.runCommand(ctx, "add_agent", args, nil)
}

func (s *step) loadAdapter(ctx context.Context, a *agent) (err error) {
	if a.frozen, err = s.frozenModel(ctx); err != nil {
		return err
	}
	var untrained bytes.Buffer
	if err := s.bases.WriteNewAdapter(ctx, s.From, s.Seed, &untrained); err != nil {
		return err
	}
	tensors, err := safetensors.ReadHeader(bytes.NewReader(untrained.Bytes()))
	if err != nil {
		return err
	}
	a.model, a.shapes = a.frozen, map[string][]int{}
	for _, tensor := range tensors {
		a.shapes[tensor.Name] = tensor.Shape
	}
	scale := s.From.Alpha / float64(s.From.Rank)
	args := arguments{"agent": a.number, "model": a.model.number, "adapter": a.shapes, "scale": scale}
	if err := s.runCommand(ctx, "add_agent", args, nil); err != nil {
		return err
	}
	f := file{name: "the adapter", open: s.From.Open, shapes: a.shapes}
	if f.open == nil {
		f.open = func() (io.ReadCloser, error) { return io.NopCloser(&untrained), nil }
	}
	return s.send(ctx, "read_agent", arguments{"agent": a.number}, f)
}

// frozenModel returns the step's base model, which all agents share.
func (s *step) frozenModel(ctx context.Context) (*model, error) {
	key := frozenKey(s.From)
	if s.frozen[key] == nil {
		m, err := s.loadModel(ctx, false, nil)
		if err != nil {
			return nil, err
		}
		s.frozen[key] = m
	}
	return s.frozen[key], nil
}

// loadModel builds a model on the ranks, and sends them a stored version's weights, or with no open the base model's.
func (s *step) loadModel(ctx context.Context, trained bool, open opener) (*model, error) {
	base, err := s.bases.Base(ctx, s.From.Model)
	if err != nil {
		return nil, err
	}
	config, err := pretrained.ParseConfig(base.Config)
	if err != nil {
		return nil, engine.Permanentf("the config.json of %s: %w", s.From.Model, err)
	}
	m := &model{
		number: s.newNumber(), base: base, shapes: maps.Clone(base.Shapes),
		shape: shapeOf(config), hybrid: config.Hybrid,
	}
	var known [][]string
	args := arguments{"model": m.number, "config": string(base.Config),
		"half": s.From.Half, "trained": trained, "shapes": base.Shapes}
	if err := s.runCommand(ctx, "build", args, &known); err != nil {
		return nil, err
	}
	slices.Sort(known[0])
	maps.DeleteFunc(m.shapes, func(name string, _ []int) bool {
		_, found := slices.BinarySearch(known[0], name)
		return !found
	})
	f := file{name: "the weights", open: open, shapes: m.shapes}
	if f.open == nil {
		f.open = func() (io.ReadCloser, error) { return safetensors.ConcatFiles(base.Files) }
	}
	return m, s.send(ctx, "read_model", arguments{"model": m.number}, f)
}
