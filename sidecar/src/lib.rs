//! The sidecar: triggers, workers, the store and the HTTP API
