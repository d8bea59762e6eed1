//! The parts of a process's memory in which objects can lie.
//!
//! A stale or guessed pointer may lead anywhere. To read a data file there would cost the app I/O, and to read a
//! device could do anything.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::time::{Duration, Instant};

use podspy_procinfo::maps::Mapping;
use podspy_procinfo::proc_file::{ProcFile, number};

const MAX_REGIONS: usize = 1 << 15;
/// Mappings can change while their total size does not, so a miss reads a list of this age again in any case.
const MAX_AGE: Duration = Duration::from_millis(100);
/// Reading the list may take this long in all, and a tenth of the time beyond that.
const FREE_READING_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    /// The program or a library, which hold static objects and their names.
    Module,
}

type Region = (Range<u64>, Backing);

pub struct Regions {
    pid: u32,
    /// They are in the order of their addresses.
    regions: Vec<Region>,
    statm: ProcFile,
    /// The size of all mappings when they were listed, and when that was.
    listed: Option<(u64, Instant)>,
    began: Instant,
    reading_time: Duration,
}

impl Regions {
    pub fn of(pid: u32) -> Self {
        let statm = ProcFile::new(format!("/proc/{pid}/statm"));
        Self { pid, regions: Vec::new(), statm, listed: None, began: Instant::now(), reading_time: Duration::ZERO }
    }

    /// Returns `None` if the address must not be read.
    pub fn backing(&mut self, address: u64) -> Option<Backing> {
        // A large array that grows during the walk moves to a new mapping, and may well be the leak.
        self.find(address).or_else(|| self.refresh().and_then(|()| self.find(address)))
    }

    fn find(&self, address: u64) -> Option<Backing> {
        let (range, backing) = self.regions.get(self.regions.partition_point(|(range, _)| range.end <= address))?;
        range.contains(&address).then_some(*backing)
    }

    fn refresh(&mut self) -> Option<()> {
        let now = Instant::now();
        if self.reading_time > FREE_READING_TIME + (now - self.began) / 10 {
            return None;
        }
        let size = self.statm.parse(|text| number(text, 0))?;
        if self.listed.is_some_and(|(old_size, then)| old_size == size && now - then < MAX_AGE) {
            return None;
        }
        self.regions = parse(BufReader::new(File::open(format!("/proc/{}/maps", self.pid)).ok()?));
        self.listed = Some((size, now));
        self.reading_time += now.elapsed();
        Some(())
    }
}

/// Consecutive mappings of one file.
#[derive(Default)]
struct MappedRun {
    path: String,
    ranges: Vec<Range<u64>>,
    is_executable: bool,
    is_writable: bool,
    is_read_only: bool,
}

impl MappedRun {
    /// A data file is mapped in one way. Under an emulator no module is executable, but it still has two kinds of segment.
    fn end(&mut self, regions: &mut Vec<Region>) {
        let run = std::mem::take(self);
        if run.is_executable || (run.is_writable && run.is_read_only) {
            run.ranges.into_iter().for_each(|range| add(regions, range, Backing::Module));
        }
    }
}

fn parse(maps: impl BufRead) -> Vec<Region> {
    let mut regions = Vec::new();
    let mut run = MappedRun::default();
    for line in maps.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let private = Mapping::parse(&line).filter(|it| it.rights.starts_with('r') && it.rights.ends_with('p'));
        let Some(Mapping { span: range, rights, path, .. }) = private else { continue };
        if path.is_empty() || ["[heap]", "[stack", "[anon:"].iter().any(|name| path.starts_with(name)) {
            add(&mut regions, range, Backing::Anonymous);
        } else if path.starts_with('/') && !path.starts_with("/dev/") && !path.starts_with("/sys/") {
            if run.path != path || run.ranges.len() >= MAX_REGIONS {
                run.end(&mut regions);
                run.path = path.to_owned();
            }
            run.ranges.push(range);
            run.is_executable |= rights.contains('x');
            run.is_writable |= rights.contains('w');
            run.is_read_only |= !rights.contains('w');
        }
    }
    run.end(&mut regions);
    regions.sort_unstable_by_key(|(range, _)| range.start);
    regions
}

fn add(regions: &mut Vec<Region>, range: Range<u64>, backing: Backing) {
    if let Some((last, _)) = regions.last_mut().filter(|last| last.0.end == range.start && last.1 == backing) {
        last.end = range.end;
    } else if regions.len() < MAX_REGIONS {
        regions.push((range, backing));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_anonymous_memory_and_modules_may_be_read() {
        let maps = "\
            10-20 r--p 00000000 08:01 42    /usr/bin/my ruby\n\
            20-30 r-xp 00001000 08:01 42    /usr/bin/my ruby\n\
            30-40 rw-p 00000000 00:00 0     [heap]\n\
            40-50 rw-p 00000000 00:00 0 \n\
            50-60 ---p 00000000 00:00 0 \n\
            60-70 rw-p 00000000 00:00 0     [anon:Ruby:GC:default:heap_page_body_allocate]\n\
            70-80 rw-p 00000000 08:01 43    /data/model.bin\n\
            80-90 r--p 00000000 08:01 44    /data/geo.mmdb\n\
            90-a0 rwxp 00000000 00:05 45    /dev/nvidia0\n\
            a0-b0 rw-s 00000000 00:01 46    /dev/zero (deleted)\n\
            b0-c0 rw-p 00000000 00:0f 47    anon_inode:[io_uring]\n\
            c0-d0 r--p 00000000 00:00 0     [vvar]\n";
        let expected =
            [(0x10..0x30, Backing::Module), (0x30..0x50, Backing::Anonymous), (0x60..0x70, Backing::Anonymous)];
        assert_eq!(parse(maps.as_bytes()), expected);
    }
}
