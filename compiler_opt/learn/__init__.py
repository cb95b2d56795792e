"""The network, its trainers and export: the only place with TensorFlow."""
