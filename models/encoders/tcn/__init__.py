"""The `tcn` encoder: a temporal convolutional network with Gaussian prototypes."""
