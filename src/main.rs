fn main() -> std::process::ExitCode {
    hermes_guard::cli::main()
}
