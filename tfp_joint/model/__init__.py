"""The model: `blueprint` describes it without TensorFlow, and `compiler` builds it with."""
