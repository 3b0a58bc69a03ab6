"""The parts of the screen. Each keeps its state and draws itself; none uses the bus."""
