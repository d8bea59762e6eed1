//! Attaching to real JVMs: Java 8 and 25, and with `--all-versions` the releases in between.
//!
//! Each JVM has a `/tmp` of its own, in a mount namespace. Every test ends by checking that the app still answers, has
//! logged nothing, and has been left no file.

mod app;
mod guards;
mod killed;
mod profiles;
mod recording;
mod room;
mod threads;
