package tokenizer

import (
	"fmt"
	"slices"

	"github.com/dlclark/regexp2/v2"
)

// byteLevelWords is the pattern that the format fixes for ByteLevel's use_regex.
const byteLevelWords = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// preTokenizer describes how text is cut into words, which merges never cross.
type preTokenizer struct {
	Type             string          `json:"type"`
	Steps            []*preTokenizer `json:"pretokenizers"`
	IndividualDigits bool            `json:"individual_digits"`
	AddPrefixSpace   bool            `json:"add_prefix_space"`
	UseRegex         *bool           `json:"use_regex"`
	Behavior         string          `json:"behavior"`
	Invert           bool            `json:"invert"`
	Pattern          struct {
		Regex string `json:"Regex"`
	} `json:"pattern"`
}

func (p *preTokenizer) byteLevel() bool {
	return p != nil && (p.Type == "ByteLevel" || slices.ContainsFunc(p.Steps, (*preTokenizer).byteLevel))
}

// splitters returns patterns to apply in turn. Each makes words of its matches and of the gaps between them.
func (p *preTokenizer) splitters() ([]*regexp2.Regexp, error) {
	var pattern string
	switch {
	case p == nil:
		return nil, nil
	case p.Type == "Sequence":
		var all []*regexp2.Regexp
		for _, step := range p.Steps {
			some, err := step.splitters()
			if err != nil {
				return nil, err
			}
			all = append(all, some...)
		}
		return all, nil
	case p.Type == "Digits" && p.IndividualDigits:
		pattern = `\p{N}`
	case p.Type == "Digits":
		pattern = `\p{N}+`
	case p.Type == "ByteLevel" && !p.AddPrefixSpace:
		if p.UseRegex != nil && !*p.UseRegex {
			return nil, nil
		}
		pattern = byteLevelWords
	case p.Type == "Split" && p.Behavior == "Isolated" && !p.Invert && p.Pattern.Regex != "":
		pattern = p.Pattern.Regex
	default:
		return nil, fmt.Errorf("the pre-tokenizer %s is not supported with these options", p.Type)
	}
	splitter, err := regexp2.Compile(pattern)
	return []*regexp2.Regexp{splitter}, err
}

func splitWords(text []rune, splitters []*regexp2.Regexp, visit func(word string)) {
	if len(text) == 0 {
		return
	}
	if len(splitters) == 0 {
		visit(string(text))
		return
	}
	end := 0
	// Matching fails only by timing out, and no time-out is set.
	for match, _ := splitters[0].FindRunesMatch(text); match != nil; match, _ = splitters[0].FindNextMatch(match) {
		splitWords(text[end:match.RuneIndex], splitters[1:], visit)
		end = match.RuneIndex + match.RuneLength
		splitWords(text[match.RuneIndex:end], splitters[1:], visit)
	}
	splitWords(text[end:], splitters[1:], visit)
}
