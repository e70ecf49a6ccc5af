import argparse
import torch
p = argparse.ArgumentParser()
for flag in ("--config", "--lr", "--seed", "--epochs", "--batch-size", "--resume"):
    p.add_argument(flag)
p.add_argument("--device", default="cuda")
args = p.parse_args()
net = torch.nn.Linear(64, 1).to(args.device)
net(torch.randn(8, 64, device=args.device)).sum().backward()
