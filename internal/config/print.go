package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// YAML returns the settings as a run file. Strings are quoted as in JSON, which keeps every space and newline.
func (s *Settings) YAML() (string, error) {
	data, err := json.Marshal(s)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	decoder := json.NewDecoder(bytes.NewReader(data))
	err = writeMapping(&text, decoder, "")
	return text.String(), err
}

func writeMapping(text *strings.Builder, decoder *json.Decoder, indent string) error {
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		key, err := decoder.Token()
		var value json.RawMessage
		if err := errors.Join(err, decoder.Decode(&value)); err != nil {
			return err
		}
		if value[0] != '{' {
			fmt.Fprintf(text, "%s%s: %s\n", indent, key, readable(value))
			continue
		}
		fmt.Fprintf(text, "%s%s:\n", indent, key)
		if err := writeMapping(text, json.NewDecoder(bytes.NewReader(value)), indent+"  "); err != nil {
			return err
		}
	}
	return nil
}

var plainWord = regexp.MustCompile(`^"[A-Za-z/][\w./@-]*"$`)

func readable(value json.RawMessage) string {
	if plainWord.Match(value) && !strings.EqualFold(string(value), `"null"`) {
		return strings.Trim(string(value), `"`)
	}
	return string(value)
}
