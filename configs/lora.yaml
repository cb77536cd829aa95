# The default with --init and --lora. An adapter needs about ten times the rate of a full fine-tune.
context_length: 512
dropout: 0.0
lora_rank: 16

steps: 100
batch_size: 4
accumulation: 1
learning_rate: 5e-4
warmup_steps: 10
decay_to: 0.1
beta1: 0.9
beta2: 0.99
weight_decay: 0.0
clip_norm: 1.0
eval_every: 20
seed: 1
float32: false
