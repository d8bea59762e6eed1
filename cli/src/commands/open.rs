//! `open`: a pod's sidecar in the browser.

use std::io;

use podspy_api::{Problem, layout};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::local_port::listen;
use crate::clients::sidecar::Sidecar;
use crate::common::Common;
use crate::exit::Exit;
use crate::interrupt;
use crate::stored::Which;
use crate::stored::in_pods::{self, Found};
use crate::terminal::{self, complain, say};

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

pub async fn run(options: Options, common: &Common, stop: CancellationToken) -> Result<Exit, Problem> {
    let finding = async {
        let cluster = common.cluster.connect().await?;
        let (wanted, id) = options.which.parse()?;
        in_pods::find(&cluster, &wanted, id, None).await
    };
    let Found { sidecar, record, .. } = interrupt::unless(&stop, finding).await?;
    let listener = match listen(options.port.unwrap_or(layout::DEFAULT_PORT)).await {
        Err(_) if options.port.is_none() => listen(0).await?,
        outcome => outcome?,
    };
    let address = listener.local_addr().map_err(|error| Problem::internal("listen", error))?;
    let page = match record.filter(|_| options.which.names_capture()) {
        // Only the sidecar knows how a newer kind can be shown.
        Some(record) if record.settings.is_opaque() || !record.kind.is_known() => {
            format!("v1/captures/{}/profile", record.id)
        }
        Some(record) => format!("v1/captures/{}/profile?format=html", record.id),
        None => String::new(),
    };
    let url = format!("http://{address}/{page}");
    if common.wants_json() {
        terminal::print_json(&json!({"url": url}))?;
    } else {
        terminal::print_line(&url)?;
    }
    say(format!("Forwarding to {} until Ctrl-C.", sidecar.pod.name));
    if !options.no_browser && browse(&url).is_err() {
        say("No browser could be started. Open that address yourself.");
    }
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        if let Ok((browser, _)) = accepted {
            tokio::spawn(forward(browser, sidecar.clone()));
        }
    }
    Ok(Exit::Success)
}

async fn forward(mut browser: TcpStream, sidecar: Sidecar) {
    match sidecar.connect().await {
        Ok(mut tunnel) => {
            // A browser may drop a connection at any time, so an error here is not worth reporting.
            let _ = tokio::io::copy_bidirectional(&mut browser, &mut tunnel).await;
        }
        Err(problem) => complain(None, &problem),
    }
}

fn browse(url: &str) -> io::Result<()> {
    match std::env::var("BROWSER") {
        Ok(browser) if !browser.is_empty() => ::open::with_detached(url, browser),
        _ => ::open::that_detached(url),
    }
}
