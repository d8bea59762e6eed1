//! Takes part of history for a capture.

use std::fs;
use std::time::{Duration, Instant};

use podspy_api::record::{Cost, Quality};
use podspy_api::{CaptureId, Code, Kind, Problem, Runtime, Target};

use super::{History, SNAPSHOT_ROUND, Segment};
use crate::capture::Capturer;
use crate::worker::assemble::Part;
use crate::{lock, store};

const CUT_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Past {
    pub parts: Vec<Part>,
    pub targets: Vec<Target>,
    pub notes: Vec<Problem>,
    /// Of the sampler, if it took part.
    pub sampling: Option<(Quality, Cost)>,
}

impl History {
    /// The last `seconds`, or for a snapshot the one nearest to that long ago. Its files are linked into the capture's folder.
    pub async fn recall(&self, capturer: &Capturer, id: CaptureId, kind: Kind, seconds: f64) -> Result<Past, Problem> {
        let Some(settings) = *self.settings.borrow() else {
            let message =
                "this pod keeps no history. Switch it on, as with kubectl annotate pod NAME podspy/history=5m.";
            return Err(Problem::new(Code::NoHistory, message));
        };
        if !kind.is_snapshot() {
            self.cut(kind, settings.go_cpu && kind == Kind::Cpu).await;
        }
        let contents = lock(&self.contents);
        let (age, wanted) =
            (|segment: &Segment| segment.ended.elapsed().as_secs_f64(), Duration::from_secs_f64(seconds));
        let mut chosen: Vec<_> = contents.segments.iter().filter(|segment| segment.kind == kind).collect();
        if kind.is_snapshot() {
            chosen.retain(|segment| segment.file.is_some());
            // Of the processes that ran then, and not also of those that they replaced.
            let nearest =
                chosen.iter().map(|it| age(it)).min_by(|a, b| (a - seconds).abs().total_cmp(&(b - seconds).abs()));
            chosen.retain(|segment| {
                nearest.is_some_and(|nearest| (age(segment) - nearest).abs() < SNAPSHOT_ROUND.as_secs_f64())
            });
        } else {
            chosen.retain(|segment| age(segment) < seconds);
        }
        let span =
            chosen.first().map_or(wanted, |oldest| Duration::from_secs_f64(age(oldest) + oldest.quality.seconds + 1.0));
        let mut targets: Vec<_> =
            contents.targets.iter().filter(|(_, seen)| seen.elapsed() <= span).map(|(it, _)| it.clone()).collect();
        let has_go = targets.iter().any(|target| target.runtime == Some(Runtime::Go));
        let is_sampled = targets.iter().any(|target| target.runtime != Some(Runtime::Go));
        targets.retain(|target| match target.runtime {
            Some(Runtime::Go) => {
                chosen.iter().any(|it| it.go_pid == Some(target.pid)) || kind.is_snapshot() && target.problem.is_some()
            }
            _ => !kind.is_snapshot(),
        });

        let mut parts = Vec::new();
        for (number, (segment, file)) in chosen.iter().filter_map(|it| Some((it, it.file.as_ref()?))).enumerate() {
            let path = capturer.registry.store.past(id, number);
            fs::hard_link(file, &path).map_err(|error| store::failure(&path, &error))?;
            parts.push(Part { path, source: contents.source_of(segment) });
        }
        let lacks_go = has_go && kind == Kind::Cpu && !settings.go_cpu;
        let go_note = lacks_go.then(|| {
            Problem::new(
                Code::NoHistory,
                "history leaves Go's one CPU profiler free. Add go-cpu=true to podspy/history.",
            )
        });
        let recent =
            contents.notes.iter().filter(|(of, _, at)| *of == kind && at.elapsed() <= span).map(|it| it.1.clone());
        if parts.is_empty() {
            let gaps = recent.filter(|note| note.message.starts_with(super::GAP));
            let mut causes =
                gaps.chain(targets.into_iter().filter_map(|it| it.problem)).chain(go_note.filter(|_| !is_sampled));
            return Err(causes.next().unwrap_or_else(|| nothing(kind, is_sampled)));
        }
        let mut notes: Vec<_> = recent.filter(|_| !kind.is_snapshot()).chain(go_note).collect();
        notes.extend(targets.iter().find_map(|target| target.problem.clone()));
        notes.insert(0, Problem::new(Code::Approximate, origin(kind, span.as_secs() - 1, seconds)));
        Ok(Past { parts, targets, notes, sampling: is_sampled.then(|| sum(&chosen)).flatten() })
    }

    /// Ends the running segments, so that the past reaches up to now.
    async fn cut(&self, kind: Kind, waits_for_go: bool) {
        let (asked, mut arrivals) = (Instant::now(), self.arrivals.subscribe());
        self.cuts.send_replace(());
        let has_arrived = |_: &()| {
            let contents = lock(&self.contents);
            let fresh =
                || contents.segments.iter().rev().take_while(|it| it.ended >= asked).filter(|it| it.kind == kind);
            let has_go = waits_for_go && contents.segments.iter().any(|it| it.go_pid.is_some());
            fresh().any(|it| it.go_pid.is_none()) && (!has_go || fresh().any(|it| it.go_pid.is_some()))
        };
        // A source that has just died sends nothing more.
        let _ = tokio::time::timeout(CUT_TIMEOUT, arrivals.wait_for(has_arrived)).await;
    }
}

fn origin(kind: Kind, span: u64, asked: f64) -> String {
    match kind {
        _ if kind.is_snapshot() => format!("this is history's snapshot of {span} s before the capture."),
        _ if (span as f64) + 1.0 < asked => format!("history went back only {span} s, not {asked}."),
        Kind::Growth => format!("the {span} s from history count only memory above each process's recent peak."),
        _ => format!("{span} s of this are from history, which samples sparsely."),
    }
}

fn nothing(kind: Kind, is_sampled: bool) -> Problem {
    match kind {
        Kind::Cpu if is_sampled => Problem::new(Code::Idle, "the app used no CPU in that time. Look further back."),
        Kind::Growth if is_sampled => {
            Problem::new(Code::Idle, "the app's memory passed no peak in that time. Look further back.")
        }
        _ => Problem::new(
            Code::NoHistory,
            format!(
                "history holds no {kind} yet. It keeps cpu and growth of Ruby and Python, and heap and goroutine of Go."
            ),
        ),
    }
}

fn sum(segments: &[&Segment]) -> Option<(Quality, Cost)> {
    let sampled = || segments.iter().filter(|segment| segment.go_pid.is_none());
    let seconds = Some(sampled().map(|it| it.quality.seconds).sum::<f64>()).filter(|&seconds| seconds > 0.0)?;
    let looks: f64 = sampled().map(|it| it.quality.rate * it.quality.seconds).sum();
    let quality = Quality { seconds, rate: looks / seconds, dropped: sampled().map(|it| it.quality.dropped).sum() };
    Some((quality, Cost { cpu_seconds: sampled().map(|it| it.cost.cpu_seconds).sum() }))
}
