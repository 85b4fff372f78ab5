from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def read_scalars(folder):
    """For each tag, its value at each step, by TensorBoard's own reader."""
    events = EventAccumulator(str(folder)).Reload()
    return {tag: {e.step: e.value for e in events.Scalars(tag)} for tag in events.Tags()["scalars"]}
