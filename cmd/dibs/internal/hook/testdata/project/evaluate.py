from lmkit.model import load
if __name__ == "__main__":
    print(load().weight.norm())
