"""The formats that need TensorFlow: SavedModel, TFLite, TFRecord and TensorBoard events."""
