from . import model
if __name__ == "__main__":
    net = model.load()
    print(net(net.weight).sum())
