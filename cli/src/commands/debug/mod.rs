//! `debug`: Delve in the pod, served on this machine.

mod copy;
mod live;
mod options;
mod owners;
mod relay;
mod session;
mod stops;
mod turn;

use podspy_api::Problem;
use tokio_util::sync::CancellationToken;

pub use self::options::Options;
use self::session::Session;
use crate::common::Common;
use crate::exit::Exit;
use crate::interrupt;

pub async fn run(options: Options, common: &Common, stop: CancellationToken) -> Result<Exit, Problem> {
    let session = interrupt::unless(&stop, Session::prepare(&options, common, stop.clone())).await?;
    if options.copy {
        copy::debug(session).await?;
    } else {
        live::debug(session).await?;
    }
    Ok(Exit::Success)
}
