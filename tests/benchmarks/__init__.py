"""Side-by-side benchmarks. `make bench ARGS=--help` lists the options."""
