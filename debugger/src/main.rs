fn main() -> std::process::ExitCode {
    podspy_debugger::run(&std::env::args().skip(1).collect::<Vec<_>>())
}
