"""The parts of `StopWhen` and `ReduceWhen`."""
