import subprocess
import sys
for lr in ("1e-3", "1e-4"):
    subprocess.run([sys.executable, "train.py", "--lr", lr], check=True)
