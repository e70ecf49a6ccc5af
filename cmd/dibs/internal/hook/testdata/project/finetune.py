from accelerate import Accelerator
from transformers import AutoModelForCausalLM
acc = Accelerator()
model = acc.prepare(AutoModelForCausalLM.from_pretrained("gpt2"))
