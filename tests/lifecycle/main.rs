//! Tests that change the installation or count its calls. They run one at a time, after all other tests.

mod availability;
mod calls;
mod certificates;
mod collector;
mod installation;
mod modes;
mod releases;
mod traffic;
