//! Tests that change the installation or count its calls. A cluster runs one of them at a time, after all others.

mod availability;
mod calls;
mod certificates;
mod collector;
mod installation;
mod modes;
mod releases;
mod traffic;
