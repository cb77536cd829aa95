# A small Llama with AdamW. A config file that names no preset starts from this.
architecture: llama
vocabulary_size: 1024
context_length: 128
width: 96
layers: 3
heads: 3
kv_heads: 0
mlp_width: 0
bias: false
tied_embeddings: true
dropout: 0.0

steps: 2000
batch_size: 8
accumulation: 1
learning_rate: 3e-3
warmup_steps: 100
decay_to: 0.1
beta1: 0.9
beta2: 0.99
weight_decay: 0.1
clip_norm: 1.0
eval_every: 500
seed: 1
float32: false
