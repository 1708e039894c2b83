# Plain GRPO on SVAMP's word problems. `make experiments` sets data.train to the copy in MARSFLOW_TEST_DATA.
recipe: grpo
agents:
  policy: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
roles:
  # Without examples it explains at length, is always cut off, and has nothing to learn from.
  solver:
    system: Answer with one equation.
    examples:
      - {user: "Ann has 12 pens and buys 7. How many has she?", assistant: 12 + 7 = 19}
      - {user: "Bo shares 24 figs among 4 boys. How many does each get?", assistant: 24 / 4 = 6}
      - {user: "Cy has 9 cups and 15 jugs. How many more jugs than cups?", assistant: 15 - 9 = 6}
data: {train: svamp.json, holdout: 200}
reward: {kind: math}
sampling: {group_size: 8, temperature: 0.85, max_tokens: 20}
training: {steps: 16, groups_per_step: 4, episodes: 8, learning_rate: 3.0e-4}
eval: {every: 0}
