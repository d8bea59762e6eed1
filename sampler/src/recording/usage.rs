//! The CPU time that the kernel charged a recording's processes, and their children that were not sampled.
//!
//! When a process waits for a child, the kernel adds the child's time to a count of the parent's. The time of a child
//! that was sampled too is then taken off again, and only from that parent's count.

use std::time::Duration;

use podspy_procinfo::Identity;
use podspy_procinfo::clock::since_boot;
use podspy_procinfo::proc_file::{ProcFile, number};
use rustc_hash::FxHashMap;

use crate::sample::Sample;

/// History finds a new process within this time. One that is older when it is found ran another program until then.
const MAX_DISCOVERY_DELAY: Duration = Duration::from_secs(3);
/// A shell or two may stand between a process and the sampled one that started it.
const MAX_ANCESTORS: usize = 4;

#[derive(Default)]
pub struct CpuUsage {
    accounts: FxHashMap<Identity, Account>,
    /// The processes that are no longer sampled but still run. `exec` keeps a process's clocks, so its next program
    /// continues from there.
    detached: Vec<Detached>,
    /// A process that began after this time since boot is counted from its birth, and any other from its first sample.
    newborn_since: Option<Duration>,
    total_nanos: u64,
    /// The unseen children's time of the processes that have exited.
    orphaned_unseen_nanos: i64,
}

/// A process's clocks at its last sample.
struct Account {
    cpu_nanos: u64,
    children_cpu_nanos: Option<u64>,
    /// The time of its children, less that of the sampled ones. It is negative while one of those is not waited for.
    unseen_nanos: i64,
    /// The PIDs of its parent, that one's parent, and so on.
    ancestors: Vec<u32>,
}

struct Detached {
    identity: Identity,
    account: Account,
    /// When it was last sampled, as a time since boot.
    at: Duration,
}

impl CpuUsage {
    pub fn begin(&mut self) {
        self.newborn_since = Some(since_boot());
    }

    pub fn begin_segment(&mut self) {
        self.total_nanos = 0;
        self.orphaned_unseen_nanos = 0;
        // A debt is carried over, because a child that was sampled may be waited for only in the next segment.
        for account in self.accounts.values_mut().chain(self.detached.iter_mut().map(|it| &mut it.account)) {
            account.unseen_nanos = account.unseen_nanos.min(0);
        }
        self.newborn_since = Some(since_boot().saturating_sub(MAX_DISCOVERY_DELAY));
    }

    /// Whether the process has been sampled before.
    pub fn knows(&self, identity: Identity) -> bool {
        self.accounts.contains_key(&identity)
    }

    /// Returns the CPU time that the process has used since its last sample.
    pub fn add(&mut self, identity: Identity, sample: &Sample) -> u64 {
        let mut account = self.accounts.remove(&identity).unwrap_or_else(|| self.open_account(identity, sample));
        let used_nanos = sample.cpu_nanos.saturating_sub(account.cpu_nanos);
        self.total_nanos += used_nanos;
        account.cpu_nanos = sample.cpu_nanos;
        if let Some(now) = sample.children_cpu_nanos {
            let before = account.children_cpu_nanos.replace(now).unwrap_or(now);
            account.unseen_nanos += now.saturating_sub(before).cast_signed();
        }
        self.accounts.insert(identity, account);
        if sample.children_cpu_nanos.is_some() {
            self.close_accounts_of_exited();
        }
        used_nanos
    }

    pub fn forget(&mut self, identity: Identity) {
        if let Some(account) = self.accounts.remove(&identity) {
            self.detached.push(Detached { identity, account, at: since_boot() });
        }
        self.close_accounts_of_exited();
    }

    /// The CPU time of the processes while they were sampled.
    pub fn total_nanos(&self) -> u64 {
        self.total_nanos
    }

    /// The CPU time of their children, less that of the children which were sampled too.
    pub fn unseen_children_nanos(&self) -> i64 {
        let accounts = self.accounts.values().chain(self.detached.iter().map(|detached| &detached.account));
        self.orphaned_unseen_nanos + accounts.map(|account| account.unseen_nanos.max(0)).sum::<i64>()
    }

    /// The account of a process before its first sample, which holds the CPU time that is not to be counted.
    fn open_account(&mut self, identity: Identity, sample: &Sample) -> Account {
        if let Some(index) = self.detached.iter().position(|earlier| earlier.identity.is_same_process(identity)) {
            let Detached { account, at, .. } = self.detached.swap_remove(index);
            // The time that it used during earlier segments must not land in this one.
            if self.newborn_since.is_some_and(|since| at >= since) {
                return account;
            }
        }
        let is_newborn = self.newborn_since.is_some_and(|since| identity.began_since(since));
        Account {
            cpu_nanos: if is_newborn { 0 } else { sample.cpu_nanos },
            children_cpu_nanos: None,
            unseen_nanos: 0,
            ancestors: std::iter::successors(parent_of(identity.pid), |&pid| parent_of(pid))
                .take(MAX_ANCESTORS)
                .collect(),
        }
    }

    fn close_accounts_of_exited(&mut self) {
        while let Some(index) = self.detached.iter().position(|detached| !detached.identity.is_alive()) {
            let Account { cpu_nanos, children_cpu_nanos, unseen_nanos, ancestors } =
                self.detached.remove(index).account;
            self.orphaned_unseen_nanos += unseen_nanos.max(0);
            // All this has been accounted for, and is about to show up in the count of the nearest sampled ancestor.
            let known_nanos = (cpu_nanos + children_cpu_nanos.unwrap_or(0)).cast_signed() - unseen_nanos.min(0);
            for pid in ancestors {
                if let Some(ancestor) = self.account_of(pid) {
                    ancestor.unseen_nanos -= known_nanos;
                    break;
                }
            }
        }
    }

    fn account_of(&mut self, pid: u32) -> Option<&mut Account> {
        let detached = self.detached.iter_mut().map(|detached| (&detached.identity, &mut detached.account));
        self.accounts.iter_mut().chain(detached).find(|(identity, _)| identity.pid == pid).map(|(_, account)| account)
    }
}

/// Returns `None` for a container's main process, whose parent is outside the pod.
fn parent_of(pid: u32) -> Option<u32> {
    // The state and the parent follow the process's name, which is in brackets and may hold any character.
    let parent = |stat: &[u8]| number(stat.rsplit(|&byte| byte == b')').next()?, 1);
    let parent = ProcFile::new(format!("/proc/{pid}/stat")).parse(parent)?;
    u32::try_from(parent).ok().filter(|&parent| parent != 0)
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command, Stdio};

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn sample(cpu_seconds: u64, children_seconds: u64) -> Sample {
        Sample {
            cpu_nanos: cpu_seconds * SECOND,
            children_cpu_nanos: Some(children_seconds * SECOND),
            ..Sample::default()
        }
    }

    /// A child of the test's, which runs until it is waited for.
    fn start_child() -> (Child, Identity) {
        let child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let identity = Identity::of(child.id()).unwrap();
        (child, identity)
    }

    #[test]
    fn a_process_that_exits_does_not_hide_the_children_of_its_successor() {
        let mut usage = CpuUsage::default();
        let (mut first, first_identity) = start_child();
        let (mut second, second_identity) = start_child();
        usage.add(first_identity, &sample(3600, 0));
        usage.add(second_identity, &sample(0, 0));
        first.wait().unwrap();
        usage.forget(first_identity);
        usage.begin_segment();
        usage.add(second_identity, &sample(1, 2));
        assert_eq!(usage.unseen_children_nanos(), 2 * SECOND.cast_signed());
        second.wait().unwrap();
    }

    #[test]
    fn a_sampled_child_is_taken_off_its_parents_count_even_in_a_later_segment() {
        let mut usage = CpuUsage::default();
        let parent = Identity::of(std::process::id()).unwrap();
        let (mut child, child_identity) = start_child();
        usage.add(parent, &sample(0, 0));
        usage.add(child_identity, &sample(5, 3));
        child.wait().unwrap();
        usage.forget(child_identity);
        usage.begin_segment();
        usage.add(parent, &sample(0, 9));
        assert_eq!(usage.unseen_children_nanos(), SECOND.cast_signed());
    }
}
