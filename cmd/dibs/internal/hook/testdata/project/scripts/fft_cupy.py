import cupy as cp
print(cp.fft.fft(cp.arange(1 << 20)).sum())
