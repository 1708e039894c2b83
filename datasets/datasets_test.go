package datasets

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/publicdata"
)

func readAll(path string, layout Layout) (all []Problem, err error) {
	for problem, err := range Problems(path, layout) {
		if err != nil {
			return nil, err
		}
		all = append(all, problem)
	}
	return all, nil
}

func read(t *testing.T, text string, layout Layout) ([]Problem, error) {
	path := filepath.Join(t.TempDir(), "train.jsonl")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return readAll(path, layout)
}

// D1.
func TestRawGSM8KIsReadAsItIs(t *testing.T) {
	all, err := readAll(publicdata.Path(t, "gsm8k-train.jsonl"), Layout{})
	if err != nil || len(all) != 7473 || !strings.Contains(all[0].Answer, "\n#### ") || !strings.HasSuffix(all[0].Question, "?") {
		t.Errorf("got %d problems and %v", len(all), err)
	}
}

func TestTheUsualColumnsAreFound(t *testing.T) {
	all, err := read(t, "\ufeff"+`{"question": "q", "answer": "working\n#### 42"}`+"\r\n\r\n"+
		`{"Problem": "q", "solution": "long", "Answer": 1.50}`+"\n"+
		`{"prompt": [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}], "reward_model": {"ground_truth": 12345678901234567890}, "data_source": "x"}`, Layout{})
	if err != nil || len(all) != 3 {
		t.Fatal(all, err)
	}
	for i, answer := range []string{"working\n#### 42", "1.50", "12345678901234567890"} {
		if all[i].Question != "q" || all[i].Answer != answer {
			t.Errorf("row %d is %+v", i, all[i])
		}
	}
	if all[2].Source != "x" || len(all[2].Chat) != 1 {
		t.Errorf("got %+v", all[2])
	}
}

// D2.
func TestABadRowIsNamedByFileLineAndColumn(t *testing.T) {
	const good = `{"question": "q", "answer": "a"}` + "\n\n"
	for text, want := range map[string]string{
		good + `{"id": 1, "question": "q"}`:          `train.jsonl line 3: no "answer" (found: id, question); set data.columns.answer`,
		good + `{"question": "q", "answer": null}`:   `line 3: "answer" is empty`,
		good + `{"question": {"a": 1}, "answer": 1}`: `line 3: "question" must be text`,
		good + `{"question": "q", "answ`:             "line 3: it is not valid JSON",
		good + "{\"question\": \"\xff\"}":            "line 3: it is not UTF-8",
		"question,answer\nq,a":                       "line 1: it is not a JSON object",
		"\n":                                         "holds no problems",
	} {
		if _, err := read(t, text, Layout{}); !fault.IsInput(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestAShardReadsBackAsItWasWritten(t *testing.T) {
	full := Sample{
		Episode: 3, Group: "g", Sample: "g/0", Parent: "p", Completion: "é\x00", PromptIDs: []int32{1, 2}, CompletionIDs: []int32{0}, Logprobs: []float32{-0.1},
		Versions: []int32{0}, LossMask: []bool{true}, Reward: new(0.0), Advantage: -0.5, Metrics: map[string]float64{"acc": 0},
	}
	data, err := Shard{[]Sample{full, {Error: "no reward"}}, "note"}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	got, err := DecodeShard(data)
	if err != nil || got.Note != "note" || !reflect.DeepEqual(got.Samples[0], full) || got.Samples[1].Reward != nil {
		t.Errorf("got %+v and %v", got, err)
	}
	if _, err := DecodeShard(data[:len(data)-9]); err == nil {
		t.Error("a truncated shard was read")
	}
}
