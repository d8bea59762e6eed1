//! `get`: saves a capture from a pod, or from the archive.

use podspy_api::{Code, Problem, Record};

use crate::clients::sidecar::no_recording;
use crate::common::Common;
use crate::exit::Exit;
use crate::result::show::Download;
use crate::result::{Captured, Content, Delivery, Source, show};
use crate::stored::Which;
use crate::stored::archive::{Archive, Fetched, Filter};
use crate::stored::in_pods::{self, Found};

#[derive(clap::Args)]
#[group(id = "get")]
pub struct Options {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    show: show::Options,
}

pub async fn run(options: Options, common: &Common) -> Result<Exit, Problem> {
    let (wanted, id) = options.which.parse()?;
    let download = options.show.download()?;
    let cluster = common.cluster.connect().await?;
    let archive = if options.filter.wants_archive() {
        Archive::require(&cluster).await?
    } else {
        let problem = match in_pods::find(&cluster, &wanted, id, options.filter.kind).await {
            Ok(Found { sidecar, record: Some(record), exit }) => {
                let result = async {
                    let captured = in_pods::wait_for_result(&sidecar, record.clone()).await?;
                    match download {
                        Download::Result => Ok(captured),
                        Download::Recording { pid } => sidecar.with_recording(captured, pid).await,
                    }
                };
                options.save(&sidecar.pod.namespace, &sidecar.pod.name, &record, result, common).await?;
                return Ok(exit);
            }
            Ok(Found { record: None, .. }) => {
                Problem::new(Code::UnknownCapture, "there is no capture yet. Take one with kubectl podspy capture.")
            }
            Err(problem) => problem,
        };
        Archive::after(problem, &cluster, &wanted).await?
    };
    if download != Download::Result {
        return Err(no_recording());
    }
    let Fetched { entry, captured, may_be_stale } = archive.fetch(&wanted, id, &options.filter).await?;
    let exit = options.save(&entry.namespace, &entry.pod, &entry.record, async { Ok(captured) }, common).await?;
    Ok(if may_be_stale { Exit::Partial } else { exit })
}

impl Options {
    /// Where the record says what the result is, a mistake in the flags is reported without waiting for the result.
    async fn save(
        &self,
        namespace: &str,
        pod: &str,
        record: &Record,
        result: impl Future<Output = Result<Captured, Problem>>,
        common: &Common,
    ) -> Result<Exit, Problem> {
        let plan = |content| {
            Delivery::plan(&self.show, &record.settings, content, pod, record.started_at, common.wants_json())
        };
        let (delivery, captured) = if record.kind.is_known() || record.settings.is_opaque() {
            let delivery = plan(Content::of_settings(&record.settings))?;
            (delivery, result.await?)
        } else {
            let captured = result.await?;
            (plan(Content::of_unknown_kind(&captured.bytes))?, captured)
        };
        delivery.complete(vec![Source {
            namespace: Some(namespace.to_owned()),
            name: pod.to_owned(),
            outcome: Ok(captured),
        }])
    }
}
