// Package sizing calculates, from a model's sizes alone, the memory that a run needs on each device and the bytes that
// it moves through the store. docs/sizing.md says how to use them. They are estimates: none has met a GPU.
//
// They leave out fragmentation, NCCL's buffers and vision towers. They count a layer with a sliding window as one
// without, and the activations of linear attention as those of plain attention. The PyTorch trainer's term for one
// layer is fitted to peaks that were traced on fake tensors. TestPeakMemory in package models compares XLA's formula
// with a real step. On a CPU the whole process may take twice that formula.
package sizing

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
)

// Agent is what an agent's needs depend on.
type Agent struct {
	Name, Model    string
	Shape          Shape
	Half           bool // it computes in bfloat16
	Rank           int  // of its adapter; 0 trains every weight
	Trained        bool
	LongestTrained int // the most tokens in a sample that is trained, with its prompt
	LongestSampled int // the same for one that is sampled, in training or in an evaluation
	OptimizerEvery int
}

// valueBytes is b in the formulas.
func (a Agent) valueBytes() float64 {
	if a.Half {
		return 2
	}
	return 4
}

// Run is the agents that one set of workers serves, and the settings that they share.
type Run struct {
	Agents           []Agent
	MicroBatchTokens int
	Minibatches      int // in all of a step's epochs together
	KL               bool
}

// Devices are those of one worker.
type Devices struct {
	Count int
	CPU   bool
	Room  float64 // the bytes that it may take of each, or 0 if that is not known
}

// Workers is what the workers' flags say.
type Workers struct {
	Trainer, Sampler            Devices
	Torch                       bool // the trainer is PyTorch's, and not XLA's
	Server                      bool // the sampler is a server, and not XLA's
	ServerInHalf                bool // on a card, that server computes only in bfloat16
	Together                    bool // XLA samples and trains on the same devices, in one budget
	Nodes, SequenceSplit, Split int
	CacheMemory                 float64
}

// Term is a part of what a device holds.
type Term struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

type terms []Term

func (t *terms) add(name string, bytes float64) {
	if bytes > 0 {
		*t = append(*t, Term{name, int64(bytes)})
	}
}

func (t terms) sum() (bytes int64) {
	for _, term := range t {
		bytes += term.Bytes
	}
	return bytes
}

// Need is what one of a pool's devices holds at most, while it works for an agent.
type Need struct {
	Devices int    `json:"devices"` // that share one copy of the model
	Tokens  int    `json:"tokens"`  // in the longest sample, with its prompt
	Bytes   int64  `json:"bytes"`
	Terms   []Term `json:"terms"`

	// These are left out if the devices' memory is not known.
	Room             int64  `json:"room,omitempty"`
	Fits             *bool  `json:"fits,omitempty"`
	TokensThatFit    int    `json:"tokens_that_fit,omitempty"`    // if the longest sample does not
	MicroBatchTokens int    `json:"micro_batch_tokens,omitempty"` // if a trainer fits only with fewer than the run's
	Replies          int    `json:"replies,omitempty"`            // of the longest, that a copy of a sampler holds
	Advice           string `json:"advice,omitempty"`             // what to change, if it does not fit
}

// Fails reports whether the need is known not to fit.
func (n Need) Fails() bool { return n.Fits != nil && !*n.Fits }

// estimateNeed compares some room with what a device holds for a sample of so many tokens.
func estimateNeed(devices, tokens int, room float64, holds func(tokens int) terms) Need {
	held := holds(tokens)
	need := Need{Devices: devices, Tokens: tokens, Bytes: held.sum(), Terms: held, Room: int64(room)}
	if room > 0 {
		need.Fits = new(need.Bytes <= need.Room)
	}
	if need.Fails() {
		need.TokensThatFit = sort.Search(tokens, func(fewer int) bool { return holds(fewer+1).sum() > need.Room })
	}
	return need
}

// refusef marks a need whose flags cannot work, however large the devices.
func (n Need) refusef(advice string, args ...any) Need {
	n.Fits, n.Advice = new(false), fmt.Sprintf(advice, args...)
	n.TokensThatFit, n.Replies, n.MicroBatchTokens = 0, 0, 0
	return n
}

// weightsShare is the most of a device that XLA or a server plans to fill with weights, before it splits a model.
const weightsShare = 2.0 / 3

// xlaSplit is how many devices XLA puts a copy of a model on, if its weights take so many bytes.
func (w Workers) xlaSplit(on Devices, layers int, weights float64) int {
	widest := min(on.Count, layers)
	if w.Split > 0 {
		return min(w.Split, widest)
	}
	split := 1
	for split < widest && on.Room > 0 && weights/float64(split) > weightsShare*on.Room {
		split++
	}
	return min(on.Count/(on.Count/split), widest)
}

// models returns one agent for each set of weights that an engine loads. Those with adapters share their base model.
func models(agents []Agent) (distinct []Agent) {
	for _, a := range agents {
		if !slices.ContainsFunc(distinct, a.sharesWeights) {
			distinct = append(distinct, a)
		}
	}
	return distinct
}

// otherWeights returns the bytes of the models that some agents need besides a's own.
func otherWeights(agents []Agent, a Agent) (bytes float64) {
	for _, other := range models(agents) {
		if !other.sharesWeights(a) {
			bytes += other.valueBytes() * other.Shape.Weights()
		}
	}
	return bytes
}

func (a Agent) sharesWeights(b Agent) bool {
	return a.Name == b.Name || a.Model == b.Model && a.Half == b.Half && a.Rank > 0 && b.Rank > 0
}

// Traffic is the bytes that one of an agent's steps moves through the store, on average.
type Traffic struct {
	TrainerWrites  int64 `json:"trainer_writes"`
	TrainerReads   int64 `json:"trainer_reads"`
	SamplerReads   int64 `json:"sampler_reads"`   // each sampler
	OptimizerEvery int   `json:"optimizer_every"` // steps between saves of the optimiser's state
}

// Traffic leaves out the rollouts, which take some tens of bytes for each token.
func (w Workers) Traffic(a Agent) Traffic {
	count, valueBytes := a.Shape.Weights(), a.valueBytes()
	if a.Rank > 0 {
		count, valueBytes = a.Shape.Adapter(a.Rank), 4
	}
	weights, optimizer := valueBytes*count, 8*count
	if valueBytes < 4 {
		optimizer += 4 * count // the master weights
	}
	every, reads := 1, weights+optimizer
	if w.Torch {
		every, reads = cmp.Or(a.OptimizerEvery, 1), 0
	} else if a.Rank > 0 {
		reads += weights // once for the devices, and once for the optimiser
	}
	return Traffic{
		TrainerWrites: int64(weights + optimizer/float64(every)), TrainerReads: int64(reads),
		SamplerReads: int64(weights), OptimizerEvery: every,
	}
}

// Shape is the sizes of a text model. A vision tower beside it is not counted.
type Shape struct {
	Layers, Width, Vocabulary  int
	Heads, KeyHeads, HeadWidth int
	Tied                       bool // the head is the embedding

	MLPWidth                     int // of the MLP that every token passes: beside experts, the shared one's
	Experts, Chosen, ExpertWidth int

	// Qwen3.5 has linear attention in most layers, and a gate on the others' output.
	LinearLayers, LinearKeys, LinearValues int // the last two are the widths of all heads together
	Gated                                  bool
}

func (s Shape) queries() float64 { return float64(s.Heads * s.HeadWidth) }
func (s Shape) keys() float64    { return float64(s.KeyHeads * s.HeadWidth) }

// mlp is the width that a token passes in a layer's MLP, or in all the experts that it chooses.
func (s Shape) mlp() float64 { return float64(s.MLPWidth + s.Chosen*s.ExpertWidth) }

// kvPerToken counts the values that one token adds to the KV cache.
func (s Shape) kvPerToken() float64 { return 2 * float64(s.Layers-s.LinearLayers) * s.keys() }

// attention counts all layers' attention projections, and sums their sizes in the dimension that is not Width.
func (s Shape) attention() (projections, widths float64) {
	full := 2*s.queries() + 2*s.keys()
	if s.Gated {
		full += s.queries()
	}
	linear := float64(2*s.LinearKeys + 3*s.LinearValues)
	fullLayers, linearLayers := float64(s.Layers-s.LinearLayers), float64(s.LinearLayers)
	return 4*fullLayers + 3*linearLayers, full*fullLayers + linear*linearLayers
}

// layer counts an average layer's weights, without its norms and biases.
func (s Shape) layer() float64 {
	_, attention := s.attention()
	return float64(s.Width) * (attention/float64(s.Layers) + float64(3*s.MLPWidth+s.Experts*(3*s.ExpertWidth+1)))
}

// embeddingAndHead counts the weights of the embedding and the head.
func (s Shape) embeddingAndHead() float64 {
	if s.Tied {
		return float64(s.Vocabulary * s.Width)
	}
	return float64(2 * s.Vocabulary * s.Width)
}

// Weights counts the model's weights.
func (s Shape) Weights() float64 { return float64(s.Layers)*s.layer() + s.embeddingAndHead() }

// LayersCost counts the multiplications that take the tokens from one position to another forward through the layers.
// Each token attends to itself and to all before it.
func (s Shape) LayersCost(from, to int) float64 {
	_, attention := s.attention()
	projections := float64(s.Width) * (attention + 3*float64(s.Layers)*s.mlp())
	seen := float64(from+to+1) / 2 // on average
	return float64(to-from) * (projections + 2*float64(s.Layers-s.LinearLayers)*s.queries()*seen)
}

// HeadCost counts the multiplications that give so many tokens' logits.
func (s Shape) HeadCost(tokens int) float64 { return float64(tokens) * float64(s.Vocabulary*s.Width) }

// Adapter counts the weights of LoRA on every projection but those of a mixture of experts.
func (s Shape) Adapter(rank int) float64 {
	projections, widths := s.attention()
	if s.Experts == 0 {
		projections += float64(3 * s.Layers)
		widths += float64(3 * s.Layers * s.MLPWidth)
	}
	return float64(rank) * (projections*float64(s.Width) + widths)
}
