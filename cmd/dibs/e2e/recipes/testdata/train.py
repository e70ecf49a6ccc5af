"""Stands in for a training. It notes its card in the file trainings, and ends once the file go exists."""

import argparse
import fcntl
import json
import os
import sys
import time

parser = argparse.ArgumentParser()
parser.add_argument("--lr", required=True)
parser.add_argument("--seed", required=True)
parser.add_argument("--data")
args = parser.parse_args()

# The kernel keeps this lock until the process ends, so it judges overlap without asking dibs.
card = os.environ.get("CUDA_VISIBLE_DEVICES", "")
lock = open(f"card-{card}.lock", "w")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    alone = True
except BlockingIOError:
    alone = False

# A file fail-seed-N makes one training with that seed fail.
try:
    os.remove(f"fail-seed-{args.seed}")
    fails = True
except FileNotFoundError:
    fails = False

with open("trainings", "a") as trainings:
    print(json.dumps({"lr": args.lr, "seed": args.seed, "card": card, "alone": alone, "fails": fails}), file=trainings)

while not os.path.exists("go"):
    time.sleep(0.01)

if args.data and not os.path.exists(os.path.join(args.data, "rows")):
    sys.exit("the data is missing")
if fails:
    sys.exit("the loss has diverged")
print("epoch 1")
print(float(args.lr) + int(args.seed))
