//! What a container used and what it was denied, as its cgroup and the scheduler count it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Problem;

/// `GET /v1/vitals` measures for at most this long, since its client waits on a silent connection.
pub const MAX_SECONDS: u64 = 30;

/// One container over a span of time. A figure that could not be read is null, and never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Vitals {
    pub container: String,
    /// How long the span is. It is shorter than the capture if the container started or ended meanwhile.
    pub seconds: f64,
    /// The CPU time that it used in a second, on average.
    pub cores: f64,
    /// In cores, and across a resize the mean. Null if it has none.
    pub cpu_limit: Option<f64>,
    /// The share, from 0 to 1, of the CPU limit's periods in which it ran and was stopped at the limit. Null
    /// if it has no limit.
    pub throttled: Option<f64>,
    /// How long it was stopped, added up over the CPUs.
    pub throttled_seconds: Option<f64>,
    /// How long its threads could have run and had no CPU, added up over the threads. This includes throttling.
    /// Null if much of its work is done by threads that end too soon to be read.
    pub run_queue_seconds: Option<f64>,
    /// How many of the node's CPUs it may run on.
    pub node_cpus: Option<u32>,
    /// How many of those were busy on average, with its own work or any other.
    pub node_cores: Option<f64>,
    /// Its working set at the end of the span, or just before it ended.
    pub memory_bytes: u64,
    /// The part of that which is files in active use. The kernel gives those up before it kills.
    pub memory_cache_bytes: u64,
    /// How much its working set rose over the span. A fall is negative. A restart begins this afresh.
    pub memory_change_bytes: i64,
    /// Null unless its memory other than cached files rose steadily. The first minute of a run does not count.
    pub memory_rise: Option<Rise>,
    /// Null if it has none.
    pub memory_limit_bytes: Option<u64>,
    /// How many of its processes the kernel killed in the span, for lack of memory.
    pub oom_kills: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = MemoryRise)]
pub struct Rise {
    pub bytes: u64,
    pub seconds: f64,
}

/// The vitals of every running container over one step of history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = VitalsPoint)]
pub struct Point {
    /// When the step ended.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub containers: Vec<Vitals>,
}

/// The answer of `GET /v1/vitals`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = VitalsReport)]
pub struct Report {
    /// The last second or so, or the `seconds` that were asked for. It ends as the answer is sent.
    pub now: Point,
    /// The oldest comes first. It is empty while history is off.
    pub history: Vec<Point>,
    /// What `now` lacks, such as a container whose cgroup cannot be read.
    #[serde(default)]
    pub notes: Vec<Problem>,
}
