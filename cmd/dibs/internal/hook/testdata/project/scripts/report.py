import csv
NOTE = "Runs used torch.cuda and vllm; import torch to reproduce."
print(NOTE, list(csv.DictReader(open("results/metrics.csv"))))
