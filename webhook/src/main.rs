use clap::Parser;

/// Most of a review is small allocations, at which glibc is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    podspy_webhook::Args::parse().run().await
}
