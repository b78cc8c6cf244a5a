//! The `perfns-user` program.

fn main() -> std::process::ExitCode {
    perfns_user::main()
}
