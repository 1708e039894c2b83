package sizing

import (
	"cmp"
	"slices"
)

// minMicroBatch is where a trainer that runs out of memory stops halving its micro-batch.
const minMicroBatch = 16

// Training returns what each of the trainer's devices needs for a step of one of the run's agents.
func (w Workers) Training(r Run, a Agent) Need {
	training := w.xlaTraining
	if w.Torch {
		training = w.torchTraining
	}
	need := training(r, a)
	smallest := need
	for smallest.Fails() && r.MicroBatchTokens > minMicroBatch {
		r.MicroBatchTokens = max(r.MicroBatchTokens/2, minMicroBatch)
		smallest = training(r, a)
		if !smallest.Fails() {
			smallest.MicroBatchTokens = r.MicroBatchTokens
			return smallest
		}
	}
	need.TokensThatFit = smallest.TokensThatFit
	return need
}

func (r Run) trained() []Agent {
	return slices.DeleteFunc(slices.Clone(r.Agents), func(a Agent) bool { return !a.Trained })
}

func (w Workers) torchTraining(r Run, a Agent) Need {
	ranks, split := w.Trainer.Count*cmp.Or(w.Nodes, 1), cmp.Or(w.SequenceSplit, 1)
	need := estimateNeed(ranks, a.LongestTrained, w.Trainer.Room, func(tokens int) terms {
		perRank := max(float64(r.MicroBatchTokens), float64(tokens)/float64(split))
		return slices.Concat(torchState(r, a, float64(ranks)), w.torchPass(r, a, perRank))
	})
	switch {
	case ranks%split != 0 || a.Shape.Heads%split != 0:
		return need.refusef("--sequence-split %d must divide both the %d ranks and the model's %d attention heads",
			split, ranks, a.Shape.Heads)
	case need.Fails() && len(r.trained()) > 1:
		need.Advice = "give each agent a queue and a trainer of its own, or add ranks with --trainer-devices or --nodes"
	case need.Fails() && need.TokensThatFit == 0:
		need.Advice = "add ranks with --trainer-devices or --nodes" + orAdapter(a)
	case need.Fails():
		need.Advice = "raise --sequence-split, add ranks with --trainer-devices or --nodes, or lower max_tokens"
	}
	return need
}

func orAdapter(a Agent) string {
	if a.Rank == 0 {
		return ", or train an adapter with lora.rank"
	}
	return ""
}

// torchState is what a rank holds whatever the samples. All of the run's agents stay on it between their steps.
func torchState(r Run, a Agent, ranks float64) (t terms) {
	var states, adapters, frozen float64
	loaded := map[Agent]bool{} // the frozen base models
	for _, other := range r.trained() {
		if other.Rank == 0 {
			states += 12 * other.Shape.Weights()
		}
		adapters += 12 * other.Shape.Adapter(other.Rank)
		base := Agent{Model: other.Model, Half: other.Half}
		if (other.Rank > 0 || r.KL) && !loaded[base] {
			loaded[base] = true
			frozen += other.valueBytes() * other.Shape.Weights()
		}
	}
	if a.Rank == 0 {
		states += 4 * a.Shape.Weights()
	}
	t.add("weights, gradient and optimiser", states/ranks)
	t.add("frozen base model", frozen/ranks)
	t.add("adapters, gradient and optimiser", adapters+4*a.Shape.Adapter(a.Rank))
	return t
}

// How many logits the PyTorch trainer computes at once. Each takes 20 bytes, with its copies and gradients.
const (
	logitsOnACard = 1 << 27
	logitsOnACPU  = 1 << 23
)

// ActivationBytes is what transformers' layer saves of a token for its backward pass, with the gradients that are alive
// beside it. Linear attention is not split: each rank runs it on a whole sample.
func (s Shape) ActivationBytes(half bool, sequenceSplit int) float64 {
	width, queries := float64(s.Width), max(s.queries(), float64((2*s.LinearKeys+s.LinearValues)*sequenceSplit))
	values := 11*width + 5*queries + 5*s.keys() + 6*s.mlp() + 4.5*float64(s.Chosen)*width
	return Agent{Half: half}.valueBytes() * values
}

// torchPass is the least that a pass over so many tokens adds on a rank. With memory to spare, the trainer also keeps
// the activations of further layers, and holds a group's prompt while it reads the samples.
func (w Workers) torchPass(r Run, a Agent, tokens float64) (t terms) {
	s, b, width := a.Shape, a.valueBytes(), float64(a.Shape.Width)
	gathered := b * (s.layer() + s.embeddingAndHead())
	if a.Rank == 0 {
		gathered += (b + 4) * (s.layer() + s.embeddingAndHead()) // their gradient, and a float32 copy to all-reduce
	}
	if a.Rank == 0 && r.KL {
		gathered += b * s.embeddingAndHead()
	}
	t.add("gathered layer, embedding and head", gathered)
	t.add("layers' inputs", b*tokens*float64(s.Layers)*width)
	t.add("one layer's activations", tokens*s.ActivationBytes(a.Half, cmp.Or(w.SequenceSplit, 1)))
	logits := float64(logitsOnACard)
	if w.Trainer.CPU {
		logits = logitsOnACPU
	}
	t.add("logits", 20*min(logits, tokens*float64(s.Vocabulary)))
	return t
}

func (w Workers) xlaTraining(r Run, a Agent) Need {
	weights, gradient := xlaWeights(r, a), 4*a.Shape.Weights()
	planned := weights + gradient
	if a.Rank > 0 {
		gradient, planned = 8*a.Shape.Adapter(a.Rank), weights
	}
	others := otherWeights(r.trained(), a)
	split := w.xlaSplit(w.Trainer, a.Shape.Layers, planned)
	s, b, width := a.Shape, a.valueBytes(), float64(a.Shape.Width)
	m, parts := float64(r.MicroBatchTokens), float64(split)
	saved := 4*width + 4*s.queries() + b*(2*s.queries()+4*s.keys()+width+2*s.mlp()+float64(max(s.Chosen, 1))*width)
	need := estimateNeed(split, a.LongestTrained, w.Trainer.Room, func(tokens int) (t terms) {
		t.add("weights", weights/parts)
		t.add("gradient", gradient/parts)
		t.add("other agents' weights", others/parts)
		t.add("activations", 2*m*float64(s.Layers)*saved/parts)
		t.add("keys and values", float64(tokens)*(s.kvPerToken()*(b+4)+8*width)/parts)
		t.add("scratch", 8*m*max(float64(s.Heads)*m, float64(s.Vocabulary)))
		if w.Together {
			t.add("the sampler beside it", w.besideTrainer(a))
		}
		return t
	})
	if need.Fails() {
		need.Advice = "raise --split, with more --trainer-devices if need be, or use --trainer torch" + orAdapter(a)
	}
	return need
}

// xlaWeights is the bytes of all versions of an agent's model that XLA's trainer holds.
func xlaWeights(r Run, a Agent) float64 {
	versions := float64(min(max(r.Minibatches, 1), 2))
	if a.Rank > 0 && a.Half {
		versions = 1
	} else if a.Rank > 0 || r.KL {
		versions++ // the base model, beside the merged or trained ones
	}
	return versions * a.valueBytes() * a.Shape.Weights()
}
