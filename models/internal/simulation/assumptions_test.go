package simulation

import "math"

// The work has the shape of examples/paper/marsrl.yaml, which is MarsRL's own.
const (
	groupSize, maxTokens, segmentTokens = 8, 65_536, 16_384
	// The paper's step has 128 groups, which is so many for each of 64 samplers.
	groupsPerSampler = 2

	// Lengths are assumed. They are log-normal, with equal parts of the spread between prompts and within a group.
	// The 99th percentile is five times the median, and 2.5% of the solutions are cut off.
	solutionMedian, reportMedian     = 16_384, 8_192
	sigmaOfPrompts, sigmaWithinGroup = 0.5, 0.5
	// A prompt has the problem, and the conclusion of each reply that it reads. These too are assumed.
	problemTokens, conclusionTokens = 512, 1_024
	// A prompt's chance of a right reply is a uniform draw to this power. So four replies in five are right, as the
	// paper's model is on AIME, and a third of the groups are uniform.
	difficultyExponent = 0.25

	// One scripted token stands for so many, which leaves out what long replies cost the workers to encode and store.
	tokenScale = 128
)

// The model is Qwen3-30B-A3B in bfloat16, and every weight is trained.
const (
	weightsBytes, expertsBytes = 61e9, 58e9
	shareOfExperts             = 8.0 / 128            // that one token uses
	cacheBytesPerToken         = 48 * 2 * 4 * 128 * 2 // layers, keys and values, heads, their width, bytes
)

// A sampler is one H200. Nine tenths of its 141 GB, less the weights, hold 670,000 tokens.
const (
	// batchRows is assumed. The cache holds 10 replies of the greatest length, and so many of two thirds of that.
	batchRows = 16
	// Decoding waits for memory. It is assumed to reach 70% of the card's 4.8 TB/s, and to launch kernels for 4 ms.
	memoryBytesPerSecond, launchSeconds = 0.7 * 4.8e12, 0.004
	// A prompt costs one forward pass. The trainer's rate covers the work of four, with its recomputation.
	prefillTokensPerSecond = 4 * trainedTokensPerGPUSecond
	// loadSeconds is from a local disk into the card. It is assumed to equal verl's time to send 30B weights by NCCL.
	loadSeconds = 7
)

// The trainer has the run file's 32 GPUs for 64 samplers. It saves its optimiser in the background, at no cost here.
const (
	trainerGPUsPerSampler = 0.5
	// This is prime-rl's published rate for the model on H200s, at 64k tokens and without expert parallelism.
	trainedTokensPerGPUSecond = 1_590
)

// Weights go through the store. Each machine has a link of 100 Gb/s, which the store is assumed to fill for all at once.
// The other objects go to a real folder, and take the time that they take.
const (
	linkBytesPerSecond = 100e9 / 8
	uploadSeconds      = weightsBytes / linkBytesPerSecond
	downloadSeconds    = 8 * weightsBytes / linkBytesPerSecond // a machine's eight samplers each fetch their own copy
)

// secondsPerToken is the time in which each row of a batch gains a token. The rows have so many tokens in the cache.
func secondsPerToken(rows, cached int) float64 {
	unusedExperts := expertsBytes * math.Pow(1-shareOfExperts, float64(rows))
	return launchSeconds + (weightsBytes-unusedExperts+float64(cached)*cacheBytesPerToken)/memoryBytesPerSecond
}
