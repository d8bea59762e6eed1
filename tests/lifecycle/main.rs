//! Tests that disturb the installation or need it quiet. They run one at a time, and each puts it back as it was.

mod availability;
mod calls;
mod certificates;
mod collector;
mod installation;
mod modes;
mod releases;
mod traffic;
