import pandas as pd
from lmkit.text import clean
df = pd.read_csv("results/metrics.csv")
print(df.rename(columns=clean).describe())
