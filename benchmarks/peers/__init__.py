"""What the worker is timed against. Each is run as `python -m <peer> ADDRESS TOPIC COUNT`, and detects nothing."""
