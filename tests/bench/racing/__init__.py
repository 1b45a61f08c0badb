"""The parts of the race against other proxies."""
