from sentence_transformers import SentenceTransformer
print(SentenceTransformer("all-MiniLM-L6-v2").encode(["hello"]).shape)
