// musl's own allocator maps and unmaps memory for small blocks, which adds about a tenth to a short run.
// It is replaced here and not in the library, where the choice belongs to the program that uses it.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> std::process::ExitCode {
    tenure::__main().into()
}
