from vllm import LLM
print(LLM("Qwen/Qwen2.5-0.5B").generate(["Hello"]))
