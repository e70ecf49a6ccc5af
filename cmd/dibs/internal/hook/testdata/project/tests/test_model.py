from lmkit.model import load
def test_forward():
    net = load()
    assert net(net.weight).shape == (64, 64)
