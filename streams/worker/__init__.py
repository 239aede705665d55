"""The pipeline on Kafka: Faust agents, their tables and their checkpoints."""
