"""The benchmarks: where their tasks come from, and how an answer is judged."""
