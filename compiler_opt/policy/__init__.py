"""The policy directory, and running a policy without TensorFlow."""
