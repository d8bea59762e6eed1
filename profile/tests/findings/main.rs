//! The rules of findings, on made-up pods. Each fault stands beside the healthy cases that look most like it.

mod goroutines;
mod holders;
mod jvm;
mod pod;
mod stacks;
mod vitals;
