#[global_allocator]
static ALLOCATOR: ostraca_storage::memory::Allocator = ostraca_storage::memory::Allocator;

fn main() -> std::process::ExitCode {
    ostraca_storage::memory::start_with_small_pages();
    ostraca_storage::memory::keep_no_large_c_blocks();
    ostraca::main()
}
