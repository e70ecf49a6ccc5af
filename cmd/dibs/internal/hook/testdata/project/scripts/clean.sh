#!/bin/sh
# Tidy up after torchrun and python train.py.
rm -rf build __pycache__
