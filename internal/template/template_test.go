package template

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/marsflow/marsflow/internal/publicdata"
)

func TestPublicChatTemplatesRenderByteForByteAsInJinja2(t *testing.T) {
	var reference struct {
		Chats     []json.RawMessage
		Options   []map[string]json.RawMessage
		Checksums map[string][]string
	}
	data, err := os.ReadFile("testdata/chats.json")
	if err := errors.Join(err, json.Unmarshal(data, &reference)); err != nil || len(reference.Checksums) != 4 {
		t.Fatal(err, reference.Checksums)
	}
	for name, checksums := range reference.Checksums {
		source, unread := os.ReadFile(publicdata.Path(t, "chat-templates/"+name))
		compiled, err := Compile(string(source))
		if err := errors.Join(unread, err); err != nil {
			t.Fatal(err)
		}
		for i, want := range checksums {
			chat, options := i/len(reference.Options), i%len(reference.Options)
			variables := map[string]any{"messages": reference.Chats[chat]}
			for key, value := range reference.Options[options] {
				variables[key] = value
			}
			if text, err := compiled.Render(variables); fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) != want {
				t.Errorf("%s, chat %d, options %d: got %q, %v", name, chat, options, text, err)
			}
		}
	}
}

func TestWhiteSpaceAroundTagsIsTrimmedAsInJinja2(t *testing.T) {
	var reference map[string]string
	data, err := os.ReadFile("testdata/spacing.json")
	if err := errors.Join(err, json.Unmarshal(data, &reference)); err != nil || len(reference) < 200 {
		t.Fatal(err, len(reference))
	}
	for source, want := range reference {
		if text, err := Fill(source, nil); text != want || err != nil {
			t.Errorf("%q gives %q, %v; want %q", source, text, err, want)
		}
	}
}
