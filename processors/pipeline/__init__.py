"""The two stages, and the seam between them and a detection method."""
