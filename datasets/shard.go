package datasets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"

	"github.com/marsflow/marsflow/internal/rl"
)

// Sample is one row of a shard: one reply, with its tokens and reward.
type Sample struct {
	Episode int64  `parquet:"episode"`
	Group   string `parquet:"group,dict"`
	Sample  string `parquet:"sample"`
	Parent  string `parquet:"parent,optional"` // the sample that this one answers
	Problem int64  `parquet:"problem"`         // its place in the problem file, from 0
	Agent   string `parquet:"agent,dict"`
	Role    string `parquet:"role,dict"`

	// The texts are for people. Training reads the IDs.
	Prompt        string  `parquet:"prompt,dict"`
	Completion    string  `parquet:"completion"`
	PromptIDs     []int32 `parquet:"prompt_ids,list"`
	CompletionIDs []int32 `parquet:"completion_ids,list"`

	// These have an entry for each completion token.
	Logprobs []float32 `parquet:"logprobs,list"`
	Versions []int32   `parquet:"versions,list"`
	LossMask []bool    `parquet:"loss_mask,list"`

	Tokens       int64    `parquet:"tokens"` // a remote agent gives this count and no IDs
	Temperature  float64  `parquet:"temperature"`
	StopReason   string   `parquet:"stop_reason,dict"`
	Reward       *float64 `parquet:"reward,optional"` // nil if it could not be scored
	ShapedReward *float64 `parquet:"shaped_reward,optional"`
	Advantage    float64  `parquet:"advantage"`
	Weight       float64  `parquet:"weight"`

	Verdict string             `parquet:"verdict,optional"` // pass or fail, if the reply judges another
	Error   string             `parquet:"error,optional"`   // why it has no reward
	Metrics map[string]float64 `parquet:"metrics"`          // what the reward reported beside its score

	// A coding problem's public tests give these.
	PublicScore *float64 `parquet:"public_score,optional"`
	Feedback    string   `parquet:"feedback,optional"`

	Node  int64  `parquet:"node,optional"` // its place in the order in which a tree grew, from 1
	Turns []Turn `parquet:"turns,list"`    // of a trajectory with tools

	// Attempt is the run of a program that the sample is from, counted from 1. One attempt may give several samples.
	Attempt int64 `parquet:"attempt,optional"`

	// Chat is the JSON of the messages and the tools that Prompt was rendered from. Only training's rollouts have it.
	Chat string `parquet:"chat,optional,dict"`

	// SamplerPrecision is set if any of the reply was drawn in other arithmetic than its agent's dtype.
	SamplerPrecision string `parquet:"sampler_precision,optional"`
}

// Turn is one turn of a trajectory, and what came of its call.
type Turn struct {
	Text    string `parquet:"text" json:"text"`
	Tool    string `parquet:"tool,optional" json:"tool,omitempty"`
	Input   string `parquet:"input,optional" json:"input,omitempty"`
	Purpose string `parquet:"purpose,optional" json:"purpose,omitempty"`

	Documents     []Document `parquet:"documents,list" json:"documents,omitempty"`
	Distillations []string   `parquet:"distillations,list" json:"distillations,omitempty"` // the samples that read them
	Result        string     `parquet:"result,optional" json:"result,omitempty"`           // as the next turn read it
	// Messages is the JSON of those that brought Result to the next turn, if the recipe keeps them.
	Messages string `parquet:"messages,optional" json:"messages,omitempty"`
}

// Chat is what Sample.Chat holds.
type Chat struct {
	Messages []rl.Message      `json:"messages"`
	Tools    []json.RawMessage `json:"tools,omitempty"`
}

// Document names something that a tool found.
type Document struct {
	ID    string `parquet:"id" json:"id"`
	Title string `parquet:"title" json:"title"`
}

const noteKey = "marsflow"

// Shard is a sealed group.
type Shard struct {
	Samples []Sample
	Note    string // kept in the file's metadata
}

// Encode returns the shard as a Parquet file.
func (s Shard) Encode() ([]byte, error) {
	var file bytes.Buffer
	err := parquet.Write(&file, s.Samples, parquet.Compression(&parquet.Zstd),
		parquet.KeyValueMetadata(noteKey, s.Note), parquet.PageBufferSize(16<<10), parquet.WriteBufferSize(0))
	return file.Bytes(), err
}

// DecodeShard reads what Encode wrote.
func DecodeShard(data []byte) (shard Shard, err error) {
	defer func() {
		if cause := recover(); cause != nil { // the library panics on some damaged files
			err = fmt.Errorf("not a shard: %v", cause)
		}
	}()
	reader := bytes.NewReader(data)
	file, err := parquet.OpenFile(reader, reader.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return shard, err
	}
	shard.Note, _ = file.Lookup(noteKey)
	rows := parquet.NewGenericReader[Sample](file)
	defer rows.Close()
	shard.Samples = make([]Sample, file.NumRows())
	count, err := rows.Read(shard.Samples)
	shard.Samples = shard.Samples[:count]
	if errors.Is(err, io.EOF) {
		return shard, nil
	}
	return shard, err
}
