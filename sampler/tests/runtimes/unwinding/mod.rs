//! The unwinder against real programs.

mod every_instruction;
mod go;
mod interpreters;
mod modules;
mod naming_later;
mod stepped;
