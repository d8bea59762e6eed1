//! The admission server that adds the sidecar and stamps capture requests
