//! The profile that a scraper gets for one of Go's kinds when nothing in the app records that kind.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use podspy_api::{Code, Kind, Problem};
use podspy_profile::{Format, Profile, ValueType, pprof};

/// Returns the empty profile, or the problem again if it is a failure that the scraper must see.
///
/// Scrapers ask every target for Go's kinds, and take an error to mean that the target is down.
pub fn in_place_of(problem: Problem, kind: Kind) -> Result<Response, Problem> {
    let reason = match problem.code {
        Code::WrongKind => "no runtime of the app has this kind.",
        Code::ProfilingOff => "the app has not switched this kind on.",
        Code::NoAttach => "scrapes never attach to Node.js or a JVM.",
        _ => return Err(problem),
    };
    let Some(mut profile) = as_go_writes(kind) else { return Err(problem) };
    profile.start_unix_nanos = podspy_profile::unix_nanos_now();
    profile.comments.push(podspy_sampler::comment_of(&Problem::new(problem.code, reason)));
    let mut packed = Vec::new();
    pprof::write(&profile, &mut packed).map_err(|error| Problem::internal("write an empty profile", error))?;
    Ok(([(CONTENT_TYPE, Format::Pprof.media_type())], packed).into_response())
}

/// Scrapers choose columns by their names, so an empty profile has Go's.
fn as_go_writes(kind: Kind) -> Option<Profile> {
    let count = |name| ValueType::new(name, "count");
    let bytes = |name| ValueType::new(name, "bytes");
    let (period, columns) = match kind {
        Kind::Heap | Kind::Allocs => (
            bytes("space"),
            vec![count("alloc_objects"), bytes("alloc_space"), count("inuse_objects"), bytes("inuse_space")],
        ),
        Kind::Block | Kind::Mutex => {
            (count("contentions"), vec![count("contentions"), ValueType::new("delay", "nanoseconds")])
        }
        Kind::Goroutine => (count("goroutine"), vec![count("goroutine")]),
        _ => return None,
    };
    let mut profile = Profile::new(columns);
    profile.period = Some((period, 1));
    Some(profile)
}
