#[global_allocator]
static ALLOCATOR: ostraca_storage::memory::Allocator = ostraca_storage::memory::Allocator;

fn main() -> std::process::ExitCode {
    ostraca::main()
}
