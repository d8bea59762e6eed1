//! The inspector's engine, against real releases of Node.js.

mod allocs;
mod app;
mod cpu;
mod detection;
mod killed;
mod processes;
mod refusals;
mod threads;
