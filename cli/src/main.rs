fn main() -> std::process::ExitCode {
    kubectl_podspy::run(std::env::args_os().collect())
}
