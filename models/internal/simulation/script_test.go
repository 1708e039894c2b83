package simulation

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/engine"
)

// A server keeps nothing of a reply between its segments, so the tokens carry the script. A prompt starts with these.
const (
	atPromptLength = iota
	atRightWord
	atMedian
	atSeed
)

// A reply's last token is one of these words, in which the lowest bit tells right from wrong. Its first is firstToken
// plus twice its length, plus 1 if it will be wrong. Those between are filler, plus the number of its server's loads.
var words = []string{"0", "1", "wrong", "correct"}

const firstToken, filler = 1_000, 100_000

// scriptedSampler is the tokenizer in front of a server.
type scriptedSampler struct{ engine.Server }

// Prompt reads a text of the form ROLE|question|input|input.
func (scriptedSampler) Prompt(_ context.Context, _ string, chat rl.Chat) (rl.Prompt, error) {
	text := chat.Messages[len(chat.Messages)-1].Content
	parts := strings.Split(text, "|")
	right, median := "1", solutionMedian
	if parts[0] == "verifier" {
		right, median = map[string]string{"0": "wrong", "1": "correct"}[parts[2]], reportMedian
	}
	ids := make([]int32, (problemTokens+(len(parts)-2)*conclusionTokens)/tokenScale)
	ids[atPromptLength], ids[atRightWord] = int32(len(ids)), int32(slices.Index(words, right))
	ids[atMedian], ids[atSeed] = int32(median), int32(rl.Seed(0, text)>>33)
	return rl.Prompt{Text: text, IDs: ids, Context: 4 * maxTokens / tokenScale}, nil
}

func (scriptedSampler) Text(_ context.Context, _ string, tokens []int32) (string, error) {
	if last := int(tokens[len(tokens)-1]); last < len(words) {
		return words[last], nil
	}
	return "cut off", nil
}

func (s scriptedSampler) Sample(ctx context.Context, weights rl.Weights, d rl.Decoding) ([]rl.Decoded, error) {
	d.Ends = []int32{0, 1, 2, 3}
	return s.Server.Sample(ctx, weights, d)
}

// nextToken continues a prompt and its reply so far.
func nextToken(tokens []int32, seed uint64, loads int32) int32 {
	reply := tokens[tokens[atPromptLength]:]
	if len(reply) == 0 {
		return drawReply(tokens, seed)
	}
	if length := int(reply[0]-firstToken) / 2; len(reply)+1 < length {
		return filler + loads
	}
	return tokens[atRightWord] ^ reply[0]%2
}

func drawReply(prompt []int32, seed uint64) int32 {
	normal := func(seed uint64) float64 { return math.Sqrt2 * math.Erfinv(2*rl.Draw(seed, 0)-1) }
	promptSeed := uint64(prompt[atSeed])
	length := float64(prompt[atMedian]) * math.Exp(sigmaOfPrompts*normal(promptSeed)+sigmaWithinGroup*normal(seed))
	token := firstToken + 2*int32(min(max(math.Round(length/tokenScale), 2), 2*maxTokens/tokenScale))
	if rl.Draw(seed, 1) > math.Pow(rl.Draw(promptSeed, 1), difficultyExponent) {
		token++
	}
	return token
}
