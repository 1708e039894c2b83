# Plain GRPO on GSM8K. Its files are grade_school_math/data/train.jsonl and test.jsonl
# in github.com/openai/grade-school-math, and are read as they are:
#
#   marsflow train examples/gsm8k.yaml --set data.train=train.jsonl
#
# This model is too small to learn GSM8K: in nearly every group all its replies are wrong, which
# gives no gradient. The entropy bonus lets such groups fill a batch, so that the three steps take
# minutes. With a larger model, drop it and raise max_tokens.
recipe: grpo
agents:
  policy: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {train: gsm8k-train.jsonl}
reward: {kind: math, truncated: grade}
sampling: {group_size: 8, max_tokens: 128}
training: {steps: 3, groups_per_step: 2, learning_rate: 1.0e-4}
loss: {entropy: 0.001}
