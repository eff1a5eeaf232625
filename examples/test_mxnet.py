"""MXNet runs an operator in a thread of its own, after Python has gone on. Needs mxnet==1.9.1 and numpy<1.24."""

import mxnet as mx


def histogram(labels, classes):
    return mx.nd.scatter_nd(mx.nd.ones(labels.shape), labels.reshape(1, -1), shape=(classes,))


def test_unknown_label():
    pixels = mx.nd.ones((1500, 1500))
    labels = mx.nd.dot(pixels, pixels)[0, :3] * 1_000_000  # far beyond the last class
    counts = histogram(labels, classes=10)
    total = counts.sum()
    assert total.asscalar() == 3


def test_known_labels():
    assert histogram(mx.nd.array([1, 4, 7]), classes=10).sum().asscalar() == 3
