//! `open`: a pod's sidecar in the browser.

use std::io;
use std::net::Ipv4Addr;

use podspy_api::{Problem, layout};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::stored::Which;
use crate::terminal::{self, complain, say};
use crate::{Common, Ending, interrupt};

#[derive(clap::Args)]
#[group(id = "open")]
pub struct Options {
    #[command(flatten)]
    which: Which,
    /// The port on this machine [default: 7779, or any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
}

pub async fn run(options: Options, common: &Common, stop: CancellationToken) -> Result<Ending, Problem> {
    let (sidecar, record, _) =
        interrupt::unless(&stop, async { options.which.find(&common.cluster.connect().await?, None).await }).await?;
    let listener = match listen(options.port.unwrap_or(layout::DEFAULT_PORT)).await {
        Err(_) if options.port.is_none() => listen(0).await?,
        outcome => outcome?,
    };
    let address = listener.local_addr().map_err(|error| Problem::internal("listen", error))?;
    let page = match record.filter(|_| options.which.names_id()) {
        Some(record) if record.settings.is_opaque() => format!("v1/captures/{}/profile", record.id),
        Some(record) => format!("v1/captures/{}/profile?format=html", record.id),
        None => String::new(),
    };
    let url = format!("http://{address}/{page}");
    if common.wants_json() { terminal::print_json(&json!({"url": url})) } else { terminal::print_line(&url) }?;
    say(format!("Forwarding to {} until Ctrl-C.", sidecar.pod.name));
    if !options.no_browser && browse(&url).is_err() {
        say("No browser could be started. Open that address yourself.");
    }
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let (Ok((mut local, _)), sidecar) = (accepted, sidecar.clone()) else { continue };
        tokio::spawn(async move {
            match sidecar.connect().await {
                // A browser that leaves is no news.
                Ok(mut tunnel) => drop(tokio::io::copy_bidirectional(&mut local, &mut tunnel).await),
                Err(problem) => complain(None, &problem),
            }
        });
    }
    Ok(Ending::Success)
}

/// On loopback alone.
pub async fn listen(port: u16) -> Result<TcpListener, Problem> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Problem::bad_setting(format!("cannot listen on 127.0.0.1:{port}: {error}. Choose another with --port."))
    })
}

fn browse(url: &str) -> io::Result<()> {
    match std::env::var("BROWSER") {
        Ok(browser) if !browser.is_empty() => ::open::with_detached(url, browser),
        _ => ::open::that_detached(url),
    }
}
