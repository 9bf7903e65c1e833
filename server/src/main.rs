#[global_allocator]
static ALLOCATOR: ostraca_storage::memory::Allocator = ostraca_storage::memory::Allocator;

fn main() -> std::process::ExitCode {
    ostraca_storage::memory::start_with_small_pages();
    ostraca::main()
}
