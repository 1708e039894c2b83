package datasets

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/marsflow/marsflow/internal/rl"
)

// The usual names of each column, most telling first: a file with both "answer"
// and "solution" keeps its working in the latter. A dot reaches into an object.
var (
	questionNames = []string{"question", "problem", "prompt"}
	answerNames   = []string{"answer", "ground_truth", "reward_model.ground_truth", "label", "solution"}
	sourceNames   = []string{"data_source"}
)

type row map[string]json.RawMessage

// get finds a column by its exact name, or else in any letter case.
func (r row) get(name string) (json.RawMessage, bool) {
	if value, ok := r[name]; ok {
		return value, true
	}
	for _, key := range r.names() {
		if strings.EqualFold(key, name) {
			return r[key], true
		}
	}
	if outer, inner, nested := strings.Cut(name, "."); nested {
		var object row
		if value, ok := r.get(outer); ok && json.Unmarshal(value, &object) == nil {
			return object.get(inner)
		}
	}
	return nil, false
}

func (r row) names() []string { return slices.Sorted(maps.Keys(r)) }

// find returns the column that the user chose, or else the first of the usual ones.
func (r row) find(chosen string, usual []string) (name string, value json.RawMessage, err error) {
	key := usual[0]
	if chosen != "" {
		usual = []string{chosen}
	}
	for _, name := range usual {
		if value, ok := r.get(name); ok {
			return name, value, nil
		}
	}
	return "", nil, fmt.Errorf("no %q (found: %.200s); set data.columns.%s", usual[0], strings.Join(r.names(), ", "), key)
}

// text returns a string's content, and anything else as it was spelled.
func text(value json.RawMessage) string {
	var content string
	if json.Unmarshal(value, &content) != nil {
		return string(value)
	}
	return content
}

func (r row) problem(layout Layout) (Problem, error) {
	p := Problem{Columns: r}
	name, question, err := r.find(layout.Question, questionNames)
	if err != nil {
		return p, err
	}
	if p.Question = text(question); question[0] == '[' || question[0] == '{' {
		var chat []rl.Message
		if json.Unmarshal(question, &chat) != nil || len(chat) == 0 || chat[len(chat)-1].Role != "user" {
			return p, fmt.Errorf("%q must be text, or a list of {role, content} that ends with the user's", name)
		}
		p.Chat, p.Question = chat[:len(chat)-1], chat[len(chat)-1].Content
	}
	if strings.TrimSpace(p.Question) == "" {
		return p, fmt.Errorf("%q is empty", name)
	}

	name, answer, err := r.find(layout.Answer, answerNames)
	if err != nil && (!layout.AnswerOptional || layout.Answer != "") {
		return p, err
	}
	if p.Answer = text(answer); strings.TrimSpace(p.Answer) == "" && !layout.AnswerOptional {
		return p, fmt.Errorf("%q is empty", name)
	}

	_, source, err := r.find(layout.Source, sourceNames)
	if p.Source = text(source); layout.Source == "" {
		return p, nil
	}
	return p, err
}
