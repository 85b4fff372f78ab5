"""What runs the loop: from Python for one start or many, or compiled; and what watches it."""
