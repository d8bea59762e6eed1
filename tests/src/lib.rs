//! Tests against a real cluster, sample apps and benchmarks
