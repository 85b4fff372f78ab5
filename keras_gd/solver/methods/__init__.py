"""The methods. Each proposes a step, and judges what came of it."""
