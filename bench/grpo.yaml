# The work that compare.py gives to marsflow. trl_baseline.py gives the same to TRL.
recipe: grpo
agents:
  policy:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    lora: {rank: 16, alpha: 32}
data: {train: gsm8k-train.jsonl, shuffle: false}
reward: {kind: python, file: dense_reward.py, function: length_mod_seven, truncated: grade}
sampling: {group_size: 8, temperature: 1, max_tokens: 128}
training: {schedule: lockstep, groups_per_step: 4, learning_rate: 1.0e-4}
