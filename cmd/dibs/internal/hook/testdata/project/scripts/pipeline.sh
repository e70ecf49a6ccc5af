#!/bin/sh
set -e
python prepare_data.py
bash scripts/train.sh
python plot_loss.py
