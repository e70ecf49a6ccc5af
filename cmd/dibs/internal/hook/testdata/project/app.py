from fastapi import FastAPI
from lmkit.model import load
app = FastAPI()
model = load()
