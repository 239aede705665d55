"""Kernels that read JSON and Avro reports straight into arrays, and decline whatever is unusual."""
