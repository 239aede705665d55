"""The algorithms: state and a batch in, events out. No I/O, clock, Faust or Prometheus."""
