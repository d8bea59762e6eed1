fn main() -> std::process::ExitCode {
    podspy_sidecar::run(std::env::args_os().nth(1).unwrap_or_default().to_str().unwrap_or("--help"))
}
