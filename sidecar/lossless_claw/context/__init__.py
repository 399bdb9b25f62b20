"""What the model is shown: what fits, and in what shape."""
