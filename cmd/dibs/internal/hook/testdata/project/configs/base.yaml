lr: 0.0003
batch_size: 32
device: cuda
