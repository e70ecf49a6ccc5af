# Plots the loss that the torch run logged; no need to import torch here.
import matplotlib.pyplot as plt
import pandas as pd
pd.read_csv("results/metrics.csv").plot(x="step", y="loss")
plt.savefig("loss.png")
