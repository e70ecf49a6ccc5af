from .model import load
print(load())
