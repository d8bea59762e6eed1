//! Names the remote address that a blocked thread waits for.
//!
//! A thread's system call gives its descriptors, those give sockets, and the kernel's tables give their peers. The first
//! two steps are taken once for each wait, and the last once for each socket.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use podspy_procinfo::proc_file::ProcFile;
use podspy_procinfo::sockets;
use rustc_hash::FxHashMap;

use crate::os::cpu_clock::own_cpu_time;
use crate::os::descriptors;
use crate::os::memory::Memory;
use crate::os::syscall::Sleep;
use crate::os::tasks::RunCounters;
use crate::sample::Thread;

/// One sample looks into no more new waits than this. The others have their turn in the next.
const MAX_NEW_WAITS: usize = 256;
/// An app that opens a connection for each call would otherwise keep the sampler reading the kernel's tables.
const PAUSE_PER_READING_TIME: u32 = 20;
/// Time without a reading is saved up for this long, so that a few new connections in a row are all named at once.
const MAX_SAVED_TIME: Duration = Duration::from_secs(2);
const MAX_KNOWN_SOCKETS: usize = 4096;

pub struct Remotes {
    pid: u32,
    /// The current wait of each blocked thread, by the thread's id.
    waits: FxHashMap<u64, Wait>,
    /// The peer of each socket that has been looked up, by its inode. Only an outbound connection has one.
    peers: FxHashMap<u64, Option<SocketAddr>>,
    /// The sockets that were awaited in the last sample and not looked up, in order.
    passed_over: Vec<u64>,
    /// The readings so far are paid for by this time. It may lie up to [`MAX_SAVED_TIME`] ahead.
    paid_until: Instant,
}

struct Wait {
    /// The thread is in the same wait for as long as it has not been put on a CPU again.
    bursts: u64,
    sockets: Vec<u64>,
}

impl Remotes {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            waits: FxHashMap::default(),
            peers: FxHashMap::default(),
            passed_over: Vec::new(),
            paid_until: Instant::now(),
        }
    }

    /// Sets [`Thread::remote`]. The threads must have their exact states.
    ///
    /// For history, a socket is looked up only once it has been awaited in two samples in a row, as with a long wait or
    /// a pool's connection. One lookup can cost as much as ten seconds of all the rest.
    pub fn name(&mut self, threads: &mut [Thread], is_for_history: bool) {
        self.follow_waits(threads);
        self.look_up_new_sockets(is_for_history);
        for thread in threads {
            thread.remote = self.waits.get(&thread.id).and_then(|wait| self.only_peer(wait));
        }
    }

    fn follow_waits(&mut self, threads: &[Thread]) {
        let mut earlier = std::mem::take(&mut self.waits);
        let mut new_waits = 0;
        // Without a count of bursts, one wait cannot be told from the next.
        for thread in threads.iter().filter(|thread| thread.state.is_blocked() && thread.bursts > 0) {
            let wait = earlier.remove(&thread.id).filter(|wait| wait.bursts == thread.bursts).or_else(|| {
                new_waits += 1;
                (new_waits <= MAX_NEW_WAITS).then(|| self.read_wait(thread))?
            });
            self.waits.extend(wait.map(|wait| (thread.id, wait)));
        }
    }

    /// Returns `None` if the thread has run since its stack was read, as its call may then be from another place.
    fn read_wait(&self, thread: &Thread) -> Option<Wait> {
        let tid = u32::try_from(thread.id).ok()?;
        let awaited =
            Sleep::of(self.pid, tid).syscall().map(|call| descriptors::awaited_by(call, Memory { pid: self.pid }));
        let sockets: Vec<_> =
            awaited.into_iter().flatten().filter_map(|descriptor| sockets::inode_of(self.pid, descriptor)).collect();
        let has_run = || {
            let counters = ProcFile::new(format!("/proc/{}/task/{tid}/schedstat", self.pid)).parse(RunCounters::parse);
            counters.is_none_or(|counters| counters.arrivals != thread.bursts)
        };
        (sockets.is_empty() || !has_run()).then_some(Wait { bursts: thread.bursts, sockets })
    }

    fn look_up_new_sockets(&mut self, needs_second_sight: bool) {
        let now = Instant::now();
        if self.paid_until > now + MAX_SAVED_TIME {
            return;
        }
        if self.peers.len() > MAX_KNOWN_SOCKETS {
            self.peers.clear();
        }
        let awaited = self.waits.values().flat_map(|wait| wait.sockets.iter().copied());
        let mut new: Vec<_> = awaited.filter(|inode| !self.peers.contains_key(inode)).collect();
        new.sort_unstable();
        new.dedup();
        let is_first_sight = |inode: &mut u64| needs_second_sight && self.passed_over.binary_search(inode).is_err();
        self.passed_over = new.extract_if(.., is_first_sight).collect();
        if new.is_empty() {
            return;
        }
        let cpu_before = own_cpu_time();
        self.peers.extend(new.iter().map(|&inode| (inode, None)));
        self.peers.extend(sockets::outbound_peers(self.pid, &new).into_iter().map(|(inode, peer)| (inode, Some(peer))));
        self.paid_until = self.paid_until.max(now) + own_cpu_time().saturating_sub(cpu_before) * PAUSE_PER_READING_TIME;
    }

    /// A thread that also watches a listener, a client or another peer may be waiting for any of them.
    fn only_peer(&self, wait: &Wait) -> Option<SocketAddr> {
        let mut peers = wait.sockets.iter().map(|inode| self.peers.get(inode).copied().flatten());
        let first = peers.next()??;
        peers.all(|peer| peer == Some(first)).then_some(first)
    }
}
