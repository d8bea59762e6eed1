//! The unwinder against compiled programs. They are stopped wherever a test wants, so nothing here depends on timing.

mod every_instruction;
mod modules;
mod stepped;
