from lmkit.text import clean
def test_clean():
    assert clean("A  b") == "a b"
