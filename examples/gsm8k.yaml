# Plain GRPO on GSM8K. Its files are grade_school_math/data/train.jsonl and test.jsonl
# in github.com/openai/grade-school-math, and are read as they are:
#
#   marsflow train examples/gsm8k.yaml --set data.train=train.jsonl
#
# This model solves few of the problems, so most groups are uniform, and a step waits for
# ones that are not. The file shows real data going through; use a larger model to learn from it.
recipe: grpo
agents:
  policy: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {train: gsm8k-train.jsonl}
reward: {kind: math, truncated: grade}
sampling: {group_size: 8, max_tokens: 128}
training: {steps: 3, groups_per_step: 2, episodes: 4, learning_rate: 1.0e-4}
