# The default with --init for teaching a small model its first conversations, which takes more than a nudge.
context_length: 512
dropout: 0.0

steps: 300
batch_size: 8
accumulation: 1
learning_rate: 1e-3
warmup_steps: 20
decay_to: 0.1
beta1: 0.9
beta2: 0.99
weight_decay: 0.0
clip_norm: 1.0
eval_every: 50
seed: 1
float32: false
