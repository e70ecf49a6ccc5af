"""worker.py FOLDER NAME MIB: computes on one card with so much memory, until FOLDER/NAME.end appears or the folder goes.

One whose NAME is "sleeper" computes once, and then only keeps its memory.
"""
import os
import sys
import time

folder, name, mib = sys.argv[1], sys.argv[2], int(sys.argv[3])
path = os.path.join(folder, name)
sleeps = name == "sleeper"


def mark(event):
    with open(os.path.join(folder, "marks"), "a") as marks:
        marks.write(f"{event} {name} {time.time_ns()}\n")


mark("start")

import json

import torch

ledger = os.environ.get("STAND_IN_LEDGER")
if ledger:
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    device, devices, uuid = "cpu", len(visible), "stand-in-" + visible[0][-1]
    with open(os.path.join(ledger, f"{os.getpid()} {uuid[-1]} {mib + 400} {0 if sleeps else 60}"), "w"):
        pass
else:
    device, devices = "cuda", torch.cuda.device_count()
    uuid = str(getattr(torch.cuda.get_device_properties(0), "uuid", ""))  # older releases of PyTorch have none

memory = torch.empty(mib << 20, dtype=torch.uint8, device=device)
ones = torch.ones(256, 256, device=device)


def compute():
    return int((ones @ ones)[0, 0].item())


with open(path + ".draft", "w") as draft:
    json.dump({"pid": os.getpid(), "parent": os.getppid(), "devices": devices, "uuid": uuid, "result": compute()}, draft)
os.rename(path + ".draft", path + ".ready")

while os.path.isdir(folder) and not os.path.exists(path + ".end"):
    if sleeps:
        time.sleep(0.2)
    else:
        compute()
        # So small a product alone would round to 0% of a large card.
        if device == "cuda":
            memory.add_(1)
        time.sleep(0.01)
mark("end")
# Python's own clean-up takes a while, and is no part of a hand-off.
os._exit(0)
