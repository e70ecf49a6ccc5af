def clean(s):
    return " ".join(s.lower().split())
if __name__ == "__main__":
    print(clean("Hello  World"))
