# One-line functions, with enough of them held out to compare the ways of training.
recipe: tree-search
agents:
  # The template leaves out the chat's wrapping, so a model only goes on with a file of code.
  instruct:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    chat_template: "{% for message in messages %}{{ message.content + '\\n' }}{% endfor %}"
  base:
    model: HuggingFaceTB/SmolLM2-135M
    chat_template: "{% for message in messages %}{{ message.content + '\\n' }}{% endfor %}"
roles:
  coder:
    system: |-
      # Write a function of n that returns the cube of (n plus 21). This passes: def f(n): return (n + 21) ** 3
      def f(n): return (n + 21) ** 3
      # Write a function of n that returns (n rounded) times 30. This fails: def f(n): return n * 30
      def f(n): return round(n) * 30
      # Write a function of n that returns the absolute value of (n minus 25).
      def f(n): return abs(n - 25)
    # A refinement is told only whether its parent passed the public test, which keeps it short.
    prompt: "# {{ columns.question }}{% if code %} This {{ 'passes' if 'passed all' in feedback else 'fails' }}: {{ code }}{% endif %}"
    max_tokens: 24
    stop: ["\n"]
data:
  train: code/train.jsonl
  eval: code/test.jsonl
reward: {kind: code}
sandbox: {timeout: 1}
sampling: {temperature: 0.7}
# Each step is one wave of 24 trees, so every way of training sees the same problems and samples as many replies.
training: {steps: 8, groups_per_step: 1, episodes: 24, learning_rate: 3.0e-4, schedule: lockstep}
eval: {every: 0, vote: false}
tree_search: {agents: [instruct, base], nodes: 6, eval_nodes: 4}
