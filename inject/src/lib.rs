//! Decides how a pod gets the sidecar, or why it does not
