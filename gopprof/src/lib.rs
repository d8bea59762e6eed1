//! A client of Go's /debug/pprof, over any transport
