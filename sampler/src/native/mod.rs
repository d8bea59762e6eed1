//! Compiled code: its functions, and how to unwind its stacks.

pub mod pclntab;
