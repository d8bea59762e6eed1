//! The resources that a container can ask for, and how a spec states them.

use podspy_api::options::{Amounts, MIN_CPU, MIN_MEMORY};
use podspy_api::quantity::Quantity;
use serde_json::Value;

use crate::config::{DEFAULT_CPU_LIMIT, DEFAULT_MEMORY_LIMIT};
use crate::pod::quantity;

pub const ZERO: Quantity = Quantity::whole(0);
const MIN_DISK: Quantity = Quantity::whole(8 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
    Disk,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::Disk];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Disk => "ephemeral-storage",
        }
    }

    pub(crate) fn min_limit(self) -> Quantity {
        match self {
            Self::Cpu => MIN_CPU,
            Self::Memory => MIN_MEMORY,
            Self::Disk => MIN_DISK,
        }
    }

    /// The limit on CPU or memory, where one is needed and the chart sets none.
    pub(crate) fn default_limit(self) -> Quantity {
        if self == Self::Cpu { DEFAULT_CPU_LIMIT } else { DEFAULT_MEMORY_LIMIT }
    }

    /// Kubernetes counts CPU in thousandths and the rest in whole bytes.
    pub(crate) fn step(self) -> u128 {
        if self == Self::Cpu { 1 } else { 1000 }
    }

    /// Reads the amounts of a container, or of a pod's spec. A limit without a request is the request too.
    pub(crate) fn of(self, holder: &Value) -> Amounts {
        let Some(resources) = holder.get("resources") else { return Amounts::default() };
        let [request, limit] = ["requests", "limits"].map(|key| quantity(&resources[key][self.name()]));
        Amounts { request: request.or(limit), limit }
    }
}
