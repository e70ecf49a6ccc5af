import torch
def load():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.nn.Linear(64, 64).to(device)
