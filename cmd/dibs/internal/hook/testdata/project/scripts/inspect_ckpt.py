import sys
import torch
state = torch.load(sys.argv[1], map_location="cpu")
print(list(state))
