"""How a stream's bytes are divided into events: one module for each way."""
