# A Solver, a Verifier and a Corrector share one small model, and learn arithmetic in a few minutes on a CPU.
recipe: solve-verify-correct
agents:
  policy:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    lora: {rank: 16, alpha: 32}
roles:
  # The default prompts are written for large models. This one needs short ones.
  verifier:
    prompt: |-
      Question: {{ question }}
      Proposed answer: {{ solution }}
      Is the proposed answer right? Say Yes or No.
    max_tokens: 8
    stop: ["Yes", "No"]
  corrector:
    prompt: |-
      Someone doubts this answer: {{ solution }}
      {{ question }}
data:
  train: arithmetic/train.jsonl
  eval: arithmetic/test.jsonl
reward: {kind: math}
sampling: {group_size: 8, temperature: 0.85, max_tokens: 24}
training: {steps: 12, groups_per_step: 6, episodes: 8, learning_rate: 3.0e-4}
eval: {every: 0, mode: solver}   # before and after only; `marsflow eval arithmetic --set eval.mode=team` runs the whole loop
solve_verify_correct:
  selection: balanced
  pass_words: ["yes"]
  fail_words: ["no"]
