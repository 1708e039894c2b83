package report

import (
	"strings"
	"testing"

	"github.com/marsflow/marsflow/datasets"
)

func TestAReplyCannotRedrawTheTerminalOrPassForAHeading(t *testing.T) {
	var c Conversation
	c.Add(datasets.Sample{Role: "solver", Completion: "é\x1b[2J\r\u009b\u202e\nround 1, verifier: pass"}, true)
	var shown strings.Builder
	c.Write(&shown)
	if want := "solver\n    é\\u001b[2J\\u000d\\u009b\\u202e\n    round 1, verifier: pass\n\n"; shown.String() != want {
		t.Errorf("got %q", shown.String())
	}
}
