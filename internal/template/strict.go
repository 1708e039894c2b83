package template

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Jinja prints an unknown variable as nothing. These find the ones that a template prints outright, and the ones that it defines.
var (
	printed = regexp.MustCompile(`\{\{-?\s*([A-Za-z_]\w*)\s*(?:-?\}\}|[.\[|])([^}]*)`)
	defined = regexp.MustCompile(`\{%-?\s*(?:set|for|macro|with)\s([^%]*)`)
	raw     = regexp.MustCompile(`(?s)\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}|\{#.*?#\}`)
)

// RenderStrictly is Render, but refuses a template that prints a variable which does not exist.
func (t *Template) RenderStrictly(variables map[string]any) (string, error) {
	source := raw.ReplaceAllString(t.source, "")
	definitions := strings.Join(defined.FindAllString(source, -1), " ")
	for _, match := range printed.FindAllStringSubmatch(source, -1) {
		_, given := variables[match[1]]
		if !given && match[1] != "loop" && !strings.Contains(match[2], "default") && !strings.Contains(definitions, match[1]) {
			return "", fmt.Errorf("there is no variable %q; there are: %s", match[1], strings.Join(slices.Sorted(maps.Keys(variables)), ", "))
		}
	}
	return t.Render(variables)
}
