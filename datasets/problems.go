// Package datasets reads problem files, and reads and writes the Parquet shards
// that hold rollouts. It knows nothing of Temporal or of models.
package datasets

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
)

const maxRowBytes = 16 << 20

// Problem is one row of a problem file.
type Problem struct {
	Question string `json:"question"`
	Answer   string `json:"answer"`
	Source   string `json:"data_source,omitempty"`
	// Chat holds the messages before the question, if the row gave its prompt as a list of them.
	Chat []rl.Message `json:"chat,omitzero"`
	// Columns holds the row as it was written, for prompts and rewards.
	Columns map[string]json.RawMessage `json:"columns,omitempty"`
}

// Layout says which columns to read. An empty name is found among the usual ones.
type Layout struct {
	Question, Answer, Source string
	// AnswerOptional accepts rows with no answer, for a reward that needs none.
	AnswerOptional bool
}

// Problems streams a JSON Lines file. It ends at the first row that cannot be read, with an error that names it.
func Problems(path string, layout Layout) iter.Seq2[Problem, error] {
	return func(yield func(Problem, error) bool) {
		if err := readLines(path, layout, func(p Problem) bool { return yield(p, nil) }); err != nil {
			yield(Problem{}, fault.Inputf("%w", err))
		}
	}
}

func readLines(path string, layout Layout, visit func(Problem) bool) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("the problem file: %w", err)
	}
	defer file.Close()
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxRowBytes)
	number, found := 1, false
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		problem, err := parseLine(line, layout)
		if err != nil {
			return fmt.Errorf("%s line %d: %w", path, number, err)
		}
		if found = true; !visit(problem) {
			return nil
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("%s line %d: a row may hold at most %d MB", path, number, maxRowBytes>>20)
	case err != nil:
		return fmt.Errorf("%s: %w", path, err)
	case !found:
		return fmt.Errorf("%s holds no problems", path)
	}
	return nil
}

func parseLine(line []byte, layout Layout) (Problem, error) {
	if !utf8.Valid(line) {
		return Problem{}, errors.New("it is not UTF-8 text; a problem file is JSON Lines")
	}
	if line[0] != '{' {
		return Problem{}, errors.New("it is not a JSON object; a problem file is JSON Lines, with one object on each line")
	}
	var columns row
	if err := json.Unmarshal(line, &columns); err != nil {
		return Problem{}, fmt.Errorf("it is not valid JSON: %w", err)
	}
	return columns.problem(layout)
}
