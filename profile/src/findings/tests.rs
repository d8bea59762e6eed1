//! The rules, on made-up pods.
