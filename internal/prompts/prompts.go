// Package prompts fills a role's templates with a problem and with earlier replies.
package prompts

import (
	"encoding/json"
	"slices"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/replies"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/template"
)

// Chat returns the messages that a role is given. Earlier replies, by variable, lose their thinking.
func Chat(settings *config.Settings, role string, problem datasets.Problem, earlier map[string]string) (rl.Chat, error) {
	variables := Variables(settings, problem, earlier)
	r := settings.Roles[role]
	chat := rl.Chat{Thinking: r.EnableThinking}
	if r.System != "" {
		system, err := render(r.System, variables)
		if err != nil {
			return chat, fault.Inputf("roles.%s.system: %w", role, err)
		}
		chat.Messages = []rl.Message{{Role: "system", Content: system}}
	}
	if role == config.Solver {
		chat.Messages = append(chat.Messages, slices.DeleteFunc(slices.Clone(problem.Chat), func(m rl.Message) bool {
			return m.Role == "system" && r.System != ""
		})...)
	}
	user, err := render(r.Prompt, variables)
	if err != nil {
		return chat, fault.Inputf("roles.%s.prompt: %w", role, err)
	}
	chat.Messages = append(chat.Messages, rl.Message{Role: "user", Content: user})
	return chat, nil
}

// Variables returns what a prompt can use. The row's other columns are under
// "columns", so that the reference answer reaches a model only if a prompt names it outright.
func Variables(settings *config.Settings, problem datasets.Problem, earlier map[string]string) map[string]any {
	variables := map[string]any{"question": problem.Question, "data_source": problem.Source, "columns": problem.Columns}
	if problem.Columns == nil {
		variables["columns"] = json.RawMessage("{}")
	}
	if team := settings.SolveVerifyCorrect; team != nil {
		variables["pass_word"], variables["fail_word"] = team.PassWords[0], team.FailWords[0]
	}
	for name, reply := range earlier {
		variables[name] = replies.WithoutThinking(reply)
	}
	return variables
}

func render(source string, variables map[string]any) (string, error) {
	compiled, err := template.Compile(source)
	if err != nil {
		return "", err
	}
	return compiled.RenderStrictly(variables)
}
