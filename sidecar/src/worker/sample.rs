//! The sampler's process. It serves every running capture and history, and exits when its input is closed.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Problem, Settings};
use podspy_sampler::cgroup::Limits;
use podspy_sampler::plan::{Assignment, Plan};
use podspy_sampler::{Budget, Progress, Session};
use serde::{Deserialize, Serialize};

pub use super::saver::Update;
use super::saver::{Destination, Saver};
use crate::base::budget::{self, Share};
use crate::base::config;

pub const ROLE: &str = "sample";
/// A busy sampler looks this often for a change in the limits.
const RESIZE_GAP: Duration = Duration::from_secs(2);

/// A line of the sampler's input.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub id: CaptureId,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    StartCapture {
        settings: Settings,
        plan: Plan,
        checkpoint: PathBuf,
    },
    /// Each segment is saved as `stem`, with its start time as the extension.
    StartHistory {
        settings: Settings,
        segment: Duration,
        stem: PathBuf,
    },
    /// Ends history's running segment now.
    Cut,
    /// Gives history this many samples a second from now on.
    SetRate(u32),
    /// Has history sample these processes, which did not answer when they were asked, in place of the last such.
    SetFallbacks(Vec<Assignment>),
    Stop,
}

pub fn run() -> Result<(), Problem> {
    let orders = read_orders();
    let mut limits = Limits::own();
    let first_budget = current_budget();
    let mut budgeted_at = Instant::now();
    let mut session = Session::new(first_budget);
    let saver = Saver::new(first_budget.memory_bytes);
    let mut destinations = HashMap::new();
    let mut due: Option<Instant> = None;
    loop {
        let order = match due {
            Some(due) => orders.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => orders.recv().map_err(RecvTimeoutError::from),
        };
        if budgeted_at.elapsed() >= RESIZE_GAP {
            let earlier = std::mem::replace(&mut limits, Limits::own());
            // An ephemeral container's budget follows the app's limits, and not its own.
            if limits != earlier || config::visit().is_some() {
                budget::follow_resize();
                session.set_budget(current_budget());
            }
            budgeted_at = Instant::now();
        }
        match order {
            Ok(Order { id, action }) => match action {
                Action::StartCapture { settings, plan, checkpoint } => {
                    destinations.insert(id, Destination::new(checkpoint));
                    session.start_planned(id, settings, plan);
                }
                Action::StartHistory { settings, segment, stem } => {
                    destinations.insert(id, Destination::new(stem));
                    session.start_history(id, settings, segment);
                }
                Action::Cut => session.cut(id),
                Action::SetRate(rate) => session.set_rate(id, rate),
                Action::SetFallbacks(fallbacks) => session.set_fallbacks(id, &fallbacks),
                Action::Stop => session.stop(id),
            },
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        due = session.step(|progress| {
            let Progress { id, is_final, .. } = progress;
            saver.save(&destinations[&id], progress);
            if is_final {
                destinations.remove(&id);
            }
        });
    }
}

fn current_budget() -> Budget {
    Budget { cores: budget::sampler_cores(), memory_bytes: Share::Sampler.memory_bytes() }
}

/// A thread reads the orders, so that waiting for one never delays a sample.
fn read_orders() -> Receiver<Order> {
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        let mut parsed = io::stdin().lines().map_while(|line| serde_json::from_str::<Order>(&line.ok()?).ok());
        parsed.try_for_each(|order| sender.send(order).ok())
    });
    orders
}
