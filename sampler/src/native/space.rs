//! Which code a process had at an address when a sample was taken.
//!
//! A sample is read some time after it is taken, and `dlclose`, `dlopen` or `exec` may have come between. So a module
//! counts only if it is seen in its place after the sample. If it has taken the place of other code, it must also have
//! been seen there before the sample.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use podspy_procinfo::clock::monotonic;

use super::image::Head;
use super::maps::{self, Region};
use super::shared::{Code, Shared};
use crate::os::memory::Memory;

/// The maps are read again after this long, or sooner for an address that they lack.
const MAPS_LIFETIME: Duration = Duration::from_secs(2);
/// They are read for such an address at most this often for each of their lines, which keeps that near 2% of a CPU.
const PAUSE_FOR_EACH_MAPPING: Duration = Duration::from_micros(50);
/// Where code is replaced twice within this long, it could change and change back unseen. It must then stay this long.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MAX_VACATED: usize = 256;

pub struct AddressSpace {
    memory: Memory,
    maps_path: PathBuf,
    shared: Rc<RefCell<Shared>>,
    /// These are in the order of their addresses.
    residents: Vec<Resident>,
    vacated: VecDeque<Vacated>,
    read_at: Duration,
    pause: Duration,
    /// The bits that an address in this process can have.
    pub address_mask: u64,
    /// Once the process has ended, its last samples go by the last maps.
    pub has_ended: bool,
}

struct Resident {
    region: Region,
    /// The region's module, and the first bytes of its file. They are read when an address first falls in it.
    content: Option<(Content, Box<Head>)>,
    /// A sample from before this time may be of other code.
    since: Duration,
    /// The module was still there at this time.
    checked_at: Duration,
}

#[derive(Clone)]
pub enum Content {
    Module(Rc<Code>),
    Generated,
}

/// Addresses that once held other code.
struct Vacated {
    span: Range<u64>,
    was_file: bool,
    /// The same as [`Resident::since`].
    since: Duration,
}

impl AddressSpace {
    pub fn new(memory: Memory, maps_path: PathBuf, shared: Rc<RefCell<Shared>>) -> io::Result<Self> {
        let mut space = Self {
            memory,
            maps_path,
            shared,
            residents: Vec::new(),
            vacated: VecDeque::new(),
            read_at: Duration::ZERO,
            pause: Duration::ZERO,
            address_mask: u64::MAX,
            has_ended: false,
        };
        space.read_maps()?;
        Ok(space)
    }

    pub fn is_readable(&self) -> bool {
        let mut files = self.residents.iter().filter_map(|resident| resident.region.file.as_ref());
        files.any(|file| self.memory.array::<1>(file.header).is_some())
    }

    /// Whether the address was in code when the maps were last read.
    pub fn has_code_at(&self, address: u64) -> bool {
        self.index_of(address).is_some()
    }

    /// Returns `None` if there was no code at that time, or it is not certain which.
    pub fn content(&mut self, address: u64, time: Duration) -> Option<Content> {
        // Nearly every frame is in a module that has just been checked.
        if let Some(Resident { content: Some((content, _)), since, checked_at, .. }) =
            self.index_of(address).map(|index| &self.residents[index])
            && (*since..=*checked_at).contains(&time)
            && time <= self.read_at + MAPS_LIFETIME
        {
            return Some(content.clone());
        }
        let is_missing = || self.index_of(address).is_none() && monotonic() >= self.read_at + self.pause;
        if time > self.read_at && (time > self.read_at + MAPS_LIFETIME || is_missing()) {
            self.refresh();
        }
        if !self.is_still_there(self.index_of(address)?, time) {
            self.refresh();
            self.is_still_there(self.index_of(address)?, time).then_some(())?;
        }
        let resident = &self.residents[self.index_of(address)?];
        if time < resident.since {
            return None;
        }
        Some(resident.content.as_ref().map_or(Content::Generated, |(content, _)| content.clone()))
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        let index = self.residents.partition_point(|resident| resident.region.span.end <= address);
        self.residents.get(index)?.region.span.contains(&address).then_some(index)
    }

    /// Checks that a module's first bytes are as they were, once for all the samples that are waiting.
    fn is_still_there(&mut self, index: usize, time: Duration) -> bool {
        let resident = &self.residents[index];
        let Some(file) = &resident.region.file else { return true };
        let Some((content, head)) = &resident.content else { return self.load(index) };
        if self.has_ended || time <= resident.checked_at || matches!(content, Content::Generated) {
            return true;
        }
        let checked_at = monotonic();
        match self.memory.array(file.header) {
            Some(current) if current == **head => self.residents[index].checked_at = checked_at,
            Some(_) => {
                let replaced = self.residents.remove(index);
                self.vacate(&replaced);
                return false;
            }
            None => return false,
        }
        true
    }

    fn load(&mut self, index: usize) -> bool {
        let region = self.residents[index].region.clone();
        let checked_at = monotonic();
        let Some(head) = region.file.as_ref().and_then(|file| self.memory.array(file.header)) else { return false };
        // The bytes are this file's only if the maps still have it, now that they have been read.
        self.refresh();
        let Some(resident) = self.residents.iter_mut().find(|resident| resident.region == region) else { return false };
        let content =
            self.shared.borrow_mut().code(self.memory, &region, &head).map_or(Content::Generated, Content::Module);
        resident.content = Some((content, Box::new(head)));
        resident.checked_at = checked_at;
        true
    }

    fn refresh(&mut self) {
        self.has_ended = self.read_maps().is_err();
    }

    fn read_maps(&mut self) -> io::Result<()> {
        self.read_at = monotonic();
        let maps = maps::parse(BufReader::new(File::open(&self.maps_path)?))?;
        if maps.regions.is_empty() {
            return Err(io::Error::other("it has ended"));
        }
        self.pause = PAUSE_FOR_EACH_MAPPING * maps.count;
        self.address_mask = maps.end.checked_next_power_of_two().unwrap_or(0).wrapping_sub(1);
        let is_mapped = |resident: &Resident| {
            let found = maps.regions.binary_search_by_key(&resident.region.span.start, |region| region.span.start);
            found.is_ok_and(|index| maps.regions[index] == resident.region)
        };
        let (kept, gone): (Vec<_>, Vec<_>) = self.residents.drain(..).partition(is_mapped);
        for resident in gone {
            self.vacate(&resident);
        }
        let mut kept = kept.into_iter().peekable();
        for region in maps.regions {
            let resident = kept.next_if(|resident| resident.region == region).unwrap_or_else(|| self.arrival(region));
            self.residents.push(resident);
        }
        Ok(())
    }

    fn vacate(&mut self, Resident { region, since, .. }: &Resident) {
        // Generated code moves all the time, and must not push out the memory of files.
        let was_file = region.file.is_some();
        if self.vacated.len() >= MAX_VACATED {
            self.vacated.remove(self.vacated.iter().position(|old| !old.was_file).unwrap_or(0));
        }
        self.vacated.push_back(Vacated { span: region.span.clone(), was_file, since: *since });
    }

    fn arrival(&self, region: Region) -> Resident {
        let is_replaced = |old: &&Vacated| {
            old.span.start < region.span.end
                && region.span.start < old.span.end
                && (old.was_file || region.file.is_some())
        };
        let since = match self.vacated.iter().filter(is_replaced).map(|old| old.since).max() {
            None => Duration::ZERO,
            Some(last) if !last.is_zero() && monotonic() < last + SETTLING_TIME => monotonic() + SETTLING_TIME,
            Some(_) => monotonic(),
        };
        Resident { region, content: None, since, checked_at: Duration::ZERO }
    }
}
