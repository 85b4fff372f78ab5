"""What every other folder may use. Nothing here knows of gradient descent."""
