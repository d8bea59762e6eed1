//! The webhook and the collector as one file, which acts by the name that it is run under.
//!
//! Most of each is the same Kubernetes client, and every node pulls the image.

use clap::Parser;

/// Most of a review is small allocations, at which glibc is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(multicall = true)]
enum Program {
    PodspyWebhook(Box<podspy_webhook::Args>),
    PodspyCollector(Box<podspy_collector::Args>),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Program::parse() {
        Program::PodspyWebhook(args) => args.run().await,
        Program::PodspyCollector(args) => args.run().await,
    }
}
