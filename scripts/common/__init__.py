"""What the benchmarks, the stress tests and the packaging checks share."""
