package config

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/template"
)

// Names become parts of store keys, file names and workflow IDs.
var (
	namePattern     = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,99}$`)
	variablePattern = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$`)
)

const nameRule = "a name is up to 100 letters, digits, dots, dashes and underscores, and starts with a letter or digit"

// CheckName refuses what cannot name a run or a queue.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fault.Inputf("%q: %s", name, nameRule)
	}
	return nil
}

// checker keeps the first rule that fails, with the place of the nearest key that was written.
type checker struct {
	root *node
	err  error
}

func (c *checker) require(holds bool, path, format string, args ...any) {
	if holds || c.err != nil {
		return
	}
	place := c.root
	for key := range strings.SplitSeq(path, ".") {
		if place.child(key) == nil {
			break
		}
		place = place.child(key)
	}
	c.err = place.errorf(path, format, args...)
}

func (c *checker) requireTemplate(path, text string) {
	_, err := template.Compile(text)
	c.require(err == nil, path, "it is not valid Jinja: %v", err)
}

// validate checks the rules that involve more than one value's type and range.
func (s *Settings) validate(root *node) error {
	c := &checker{root: root}
	c.require(namePattern.MatchString(s.Name), "name", "%q: %s", s.Name, nameRule)
	c.require(len(s.Agents) > 0, "agents", "at least one is needed, such as {policy: {model: HuggingFaceTB/SmolLM2-135M-Instruct}}")
	c.require(s.Data.Train != "", "data.train", "it must name a problem file")
	for _, name := range s.AgentNames() {
		c.checkAgent(name, s.Agents[name])
	}
	for _, name := range slices.Sorted(maps.Keys(s.Roles)) {
		c.checkRole(s, name, s.Roles[name])
	}
	c.checkReward(s)
	c.require(s.Sampling.TopP == 1, "sampling.top_p", "training needs the whole distribution, or its gradient would be biased; eval.top_p is allowed")
	c.require(s.Loss.OldPolicy != rl.OldSampled || s.Loss.ImportanceCap == 0, "loss.importance_cap",
		"with old_policy: sampled it must be 0, or the sampling policy would be corrected for twice")
	c.require(s.Training.Minibatches <= s.Training.GroupsPerStep, "training.minibatches", "it cannot be more than groups_per_step")
	if team := s.SolveVerifyCorrect; team != nil {
		c.require(s.Recipe == MarsRL, "solve_verify_correct", "it has no effect with recipe: %s", s.Recipe)
		c.require(team.Passes <= team.Rounds, "solve_verify_correct.passes", "it cannot be more than rounds")
		words := slices.Concat(team.PassWords, team.FailWords)
		for i := range words {
			words[i] = strings.ToLower(strings.TrimSpace(words[i]))
		}
		slices.Sort(words)
		c.require(len(team.PassWords) > 0 && len(team.FailWords) > 0 && words[0] != "" && len(slices.Compact(words)) == len(words),
			"solve_verify_correct", "pass_words and fail_words each need a word, and no word may be empty or appear twice")
	}
	return c.err
}

func (c *checker) checkAgent(name string, agent *Agent) {
	path := "agents." + name
	c.require(namePattern.MatchString(name), path, nameRule)
	c.require(agent.Model != "", path+".model", "it must name a model on huggingface.co, or a folder")
	c.require(agent.Lora.Rank > 0, path+".lora.rank", "training every weight (rank 0) is not supported; give a rank such as 16")
	c.require(agent.Queue == "" || namePattern.MatchString(agent.Queue), path+".queue", nameRule)
	if !agent.Remote() {
		c.require(agent.APIKeyEnv == "", path+".api_key_env", "it needs an endpoint")
		return
	}
	// The settings are stored, so these messages do not repeat a value that may be a secret.
	address, err := url.Parse(agent.Endpoint)
	c.require(err == nil && address.Host != "" && (address.Scheme == "http" || address.Scheme == "https"), path+".endpoint",
		"it must be a URL such as http://localhost:8000/v1")
	c.require(err != nil || address.User == nil && address.RawQuery == "", path+".endpoint", "it cannot hold a password or a query; use api_key_env")
	c.require(agent.APIKeyEnv == "" || variablePattern.MatchString(agent.APIKeyEnv), path+".api_key_env",
		"it must be the name of an environment variable, in capitals, and not the key itself")
	c.require(agent.Train == nil || !*agent.Train, path+".train", "a remote agent cannot be trained")
}

func (c *checker) checkRole(s *Settings, name string, role *Role) {
	path, agents := "roles."+name, strings.Join(s.AgentNames(), ", ")
	c.require(slices.Contains(s.RoleNames(), name), path, "the recipe %s has no such role; it has: %s", s.Recipe, strings.Join(s.RoleNames(), ", "))
	c.require(s.Agents[role.Agent] != nil, path+".agent", "it must be one of the agents (%s), and is %s", agents, cmp.Or(role.Agent, "unset"))
	c.require(!slices.Contains(role.Stop, ""), path+".stop", "a stop text cannot be empty")
	c.requireTemplate(path+".prompt", role.Prompt)
	c.requireTemplate(path+".system", role.System)
}

func (c *checker) checkReward(s *Settings) {
	r := s.Reward
	c.require((r.File != "") == (r.Kind == Python), "reward.file", "it is needed with kind: python, and only then")
	c.require(r.Function == "" || r.Kind == Python, "reward.function", "it needs kind: python")
	c.require((len(r.Command) > 0) == (r.Kind == Command), "reward.command", "it is needed with kind: command, and only then")
	c.require(r.Kind == Judge || r.Agent == "" && r.Prompt == "", "reward.kind", "reward.agent and reward.prompt need kind: judge")
	if r.Kind == Judge {
		c.require(s.Agents[r.Agent] != nil && s.Agents[r.Agent].Remote(), "reward.agent", "the judge must be one of the agents, with an endpoint")
		c.requireTemplate("reward.prompt", r.Prompt)
	}
}
