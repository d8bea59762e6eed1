//! The reader of PHP. Whole pools of FPM are tested through the sidecar, in tests/sidecar.

mod churn;
#[allow(dead_code, reason = "the sidecar's tests use the rest")]
#[path = "../../../../tests/src/fastcgi.rs"]
mod fastcgi;
mod parked;
mod refusals;
mod servers;
mod shares;

use std::process::Command;

use crate::program::interpreter;
use crate::versions::{NEWEST_PHP, is_emulated};

/// How PHP runs its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Execution {
    Plain,
    Opcache,
    TracingJit,
    FunctionJit,
}

impl Execution {
    fn all_of(runtime: &str) -> &'static [Self] {
        match runtime {
            _ if is_emulated(runtime) => &[Self::Plain],
            "php-7.4" => &[Self::Plain, Self::Opcache],
            _ => &[Self::Plain, Self::Opcache, Self::TracingJit, Self::FunctionJit],
        }
    }

    fn options(self, runtime: &str) -> Vec<&'static str> {
        let jit = match self {
            Self::Plain => return vec!["-dopcache.enable=0"],
            Self::Opcache => "-dopcache.jit=off",
            Self::TracingJit => "-dopcache.jit=tracing",
            Self::FunctionJit => "-dopcache.jit=function",
        };
        // Without the last of these, opcache passes over a file that has just been written.
        let mut options =
            vec![jit, "-dopcache.enable_cli=1", "-dopcache.jit_buffer_size=16M", "-dopcache.file_update_protection=0"];
        // Since 8.5 it is built in.
        options.extend((runtime != NEWEST_PHP).then_some("-dzend_extension=opcache"));
        options
    }

    fn command(self, runtime: &str) -> Command {
        let mut command = interpreter(runtime);
        command.args(self.options(runtime));
        command
    }
}
