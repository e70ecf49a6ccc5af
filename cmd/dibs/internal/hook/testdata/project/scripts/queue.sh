#!/usr/bin/env bash
for seed in 1 2 3; do
  dibs submit -- python train.py --seed "$seed"
done
