"""Runs the processors: on Kafka with Faust, or in a plain loop."""
