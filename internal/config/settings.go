// Package config reads run files. A struct's tags are its schema: json names the
// key, and oneof, min, above, max and path say what it may hold.
package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/marsflow/marsflow/internal/rl"
)

// Settings is a run file with its defaults filled in.
type Settings struct {
	Name               string              `json:"name"`
	Recipe             string              `json:"recipe" oneof:"grpo solve-verify-correct"`
	Seed               uint64              `json:"seed"`
	Agents             map[string]*Agent   `json:"agents"`
	Roles              map[string]*Role    `json:"roles"`
	Data               Data                `json:"data"`
	Reward             Reward              `json:"reward"`
	Sampling           Sampling            `json:"sampling"`
	Training           Training            `json:"training"`
	Loss               rl.Loss             `json:"loss"`
	Eval               Eval                `json:"eval"`
	Checkpoints        Checkpoints         `json:"checkpoints"`
	SolveVerifyCorrect *SolveVerifyCorrect `json:"solve_verify_correct,omitempty"`

	// Folder is where the run file is. It is not stored: workers have no such folder.
	Folder string `json:"-"`
}

// Agent is one model, with its own weights, optimiser and steps.
type Agent struct {
	Model        string  `json:"model" path:"if it exists"`
	Lora         Lora    `json:"lora"`
	Dtype        string  `json:"dtype" oneof:"float32"`
	Train        *bool   `json:"train,omitempty"`
	LearningRate float64 `json:"learning_rate,omitempty" above:"0"`
	Queue        string  `json:"queue,omitempty"`
	Endpoint     string  `json:"endpoint,omitempty"`
	APIKeyEnv    string  `json:"api_key_env,omitempty"`
}

// Remote reports whether the agent is an OpenAI-compatible server.
func (a *Agent) Remote() bool { return a.Endpoint != "" }

// Lora is the size of an agent's adapter.
type Lora struct {
	Rank  int     `json:"rank" min:"0" max:"4096"`
	Alpha float64 `json:"alpha" above:"0"`
}

// Role is a job that an agent does. Its unset numbers are those of Sampling.
type Role struct {
	Agent          string   `json:"agent"`
	System         string   `json:"system,omitempty"`
	Prompt         string   `json:"prompt"`
	MaxTokens      int      `json:"max_tokens,omitempty" min:"1"`
	Temperature    float64  `json:"temperature,omitempty" above:"0"`
	Stop           []string `json:"stop,omitempty"`
	EnableThinking *bool    `json:"enable_thinking,omitempty"`
	Train          bool     `json:"train"`
}

// Data names the problems.
type Data struct {
	Train   string  `json:"train" path:"always"`
	Eval    string  `json:"eval,omitempty" path:"always"`
	Shuffle bool    `json:"shuffle"`
	Columns Columns `json:"columns,omitzero"`
}

// Columns names a problem file's columns, where the usual names do not do.
type Columns struct {
	Question   string `json:"question,omitempty"`
	Answer     string `json:"answer,omitempty"`
	DataSource string `json:"data_source,omitempty"`
}

// The values of reward.kind.
const (
	Math    = "math"
	Exact   = "exact"
	Judge   = "judge"
	Python  = "python"
	Command = "command"
)

// Reward says how an answer is scored.
type Reward struct {
	Kind      string    `json:"kind" oneof:"math exact judge python command"`
	PassScore float64   `json:"pass_score"`
	Truncated Truncated `json:"truncated"`
	File      string    `json:"file,omitempty" path:"always"`
	Function  string    `json:"function,omitempty"`
	Command   []string  `json:"command,omitempty"` // one entry is a line for the shell
	Agent     string    `json:"agent,omitempty"`
	Prompt    string    `json:"prompt,omitempty"`
	Timeout   float64   `json:"timeout" above:"0" max:"86400"` // seconds
}

// RunsUserCode reports whether scoring executes something that the run file names.
func (r Reward) RunsUserCode() bool { return r.Kind == Python || r.Kind == Command }

// Truncated is what a cut-off reply earns: a number, or whatever grading it gives.
type Truncated struct {
	Grade  bool
	Reward float64
}

// MarshalJSON writes a number or "grade".
func (t Truncated) MarshalJSON() ([]byte, error) {
	if t.Grade {
		return json.Marshal("grade")
	}
	return json.Marshal(t.Reward)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (t *Truncated) UnmarshalJSON(data []byte) error {
	text := string(data)
	if unquoted, err := strconv.Unquote(text); err == nil {
		text = unquoted
	}
	if *t = (Truncated{Grade: text == "grade"}); !t.Grade && json.Unmarshal([]byte(text), &t.Reward) != nil {
		return errors.New(`it must be a number or "grade"`)
	}
	return nil
}

// Sampling says how replies are drawn in training.
type Sampling struct {
	GroupSize     int     `json:"group_size" min:"2" max:"1024"`
	Temperature   float64 `json:"temperature" above:"0"`
	TopP          float64 `json:"top_p" above:"0" max:"1"`
	MaxTokens     int     `json:"max_tokens" min:"1"`
	SegmentTokens int     `json:"segment_tokens" min:"1"`
	Deterministic bool    `json:"deterministic"`
}

// Lockstep is the value of training.schedule under which sampling and training take turns.
const Lockstep = "lockstep"

// Training says when and how agents step.
type Training struct {
	Steps            int     `json:"steps" min:"1"`
	GroupsPerStep    int     `json:"groups_per_step" min:"1" max:"2048"`
	Episodes         int     `json:"episodes" min:"1" max:"1024"`
	LearningRate     float64 `json:"learning_rate" above:"0"`
	Schedule         string  `json:"schedule" oneof:"pipelined lockstep"`
	MaxStaleness     int     `json:"max_staleness" min:"0"`
	Minibatches      int     `json:"minibatches" min:"1"`
	MicroBatchTokens int     `json:"micro_batch_tokens" min:"8"`
	Patience         int     `json:"patience" min:"1"`
}

// Team is the value of eval.mode that runs a recipe's whole inference loop.
const Team = "team"

// Eval says how held-out problems are scored.
type Eval struct {
	Every       int     `json:"every" min:"0"`
	Samples     int     `json:"samples" min:"1" max:"1024"`
	Limit       int     `json:"limit" min:"0"`
	Temperature float64 `json:"temperature" min:"0"`
	TopP        float64 `json:"top_p" above:"0" max:"1"`
	MaxTokens   int     `json:"max_tokens,omitempty" min:"1"`
	Mode        string  `json:"mode" oneof:"team solver"`
	Vote        bool    `json:"vote"`
}

// Checkpoints says which steps keep their weights.
type Checkpoints struct {
	Keep      int `json:"keep" min:"1"`
	KeepEvery int `json:"keep_every" min:"0"`
}

// SolveVerifyCorrect holds the settings of MarsRL.
type SolveVerifyCorrect struct {
	Selection  rl.Selection `json:"selection" oneof:"random balanced adaptive"`
	PassWords  []string     `json:"pass_words"`
	FailWords  []string     `json:"fail_words"`
	SolveTries int          `json:"solve_tries" min:"1" max:"16"`
	Passes     int          `json:"passes" min:"1" max:"64"`
	Rounds     int          `json:"rounds" min:"1" max:"64"`
}

// AgentNames returns the agents' names, sorted.
func (s *Settings) AgentNames() []string { return slices.Sorted(maps.Keys(s.Agents)) }

// RoleNames returns the recipe's roles, in the order in which they act.
func (s *Settings) RoleNames() []string { return recipes[s.Recipe].roles }

// Trains reports whether a role's groups are trained on.
func (s *Settings) Trains(role string) bool {
	agent := s.Agents[s.Roles[role].Agent]
	return s.Roles[role].Train && !agent.Remote() && (agent.Train == nil || *agent.Train)
}

// TrainedAgents returns the agents that take steps, sorted.
func (s *Settings) TrainedAgents() []string {
	return slices.DeleteFunc(s.AgentNames(), func(agent string) bool {
		return !slices.ContainsFunc(s.RoleNames(), func(role string) bool { return s.Roles[role].Agent == agent && s.Trains(role) })
	})
}

// LearningRate returns an agent's own, or else the run's.
func (s *Settings) LearningRate(agent string) float64 {
	return cmp.Or(s.Agents[agent].LearningRate, s.Training.LearningRate)
}

// Drawing is how one role's replies are drawn.
type Drawing struct {
	Temperature, TopP float64
	MaxTokens         int
}

// TrainingDrawing returns how a role samples in training.
func (s *Settings) TrainingDrawing(role string) Drawing {
	r := s.Roles[role]
	return Drawing{cmp.Or(r.Temperature, s.Sampling.Temperature), 1, cmp.Or(r.MaxTokens, s.Sampling.MaxTokens)}
}

// EvalDrawing returns how a role samples in an evaluation.
func (s *Settings) EvalDrawing(role string) Drawing {
	return Drawing{s.Eval.Temperature, s.Eval.TopP, cmp.Or(s.Eval.MaxTokens, s.TrainingDrawing(role).MaxTokens)}
}
