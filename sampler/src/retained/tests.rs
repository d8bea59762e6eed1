//! Walks of made-up graphs, whose true totals are known.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use podspy_api::Code;
use podspy_profile::retained::{CLASS, NOT_HELD, NOT_WALKED};

use super::*;
use crate::graph::{Object, REFERENCES_AT_ONCE, Rank, Reference, Root};
use crate::os::pace::cpu_time;

const ROOMY: Limits =
    Limits { time: Duration::from_secs(240), memory_bytes: 32 << 20, cores: 1.0, max_paths: 2000, may_copy: true };
/// With this, the tree has room for some thousands of paths, and the queue for some thousands of objects.
const CRAMPED_BYTES: usize = 1 << 20;
const SPACING: u64 = 40;

#[derive(Clone)]
struct Node {
    class: String,
    bytes: u64,
    references: Vec<(Option<String>, usize)>,
}

#[derive(Clone, Default)]
struct Heap {
    nodes: Vec<Node>,
    roots: Vec<(String, usize, Rank)>,
    /// The next read of references follows a pointer to memory that is no longer mapped.
    has_stale_head: bool,
}

impl Heap {
    fn add(&mut self, class: &str, bytes: u64) -> usize {
        self.nodes.push(Node { class: class.into(), bytes, references: Vec::new() });
        self.nodes.len() - 1
    }

    fn root(&mut self, name: &str, class: &str) -> usize {
        let node = self.add(class, 40);
        self.roots.push((name.into(), node, Rank::Named));
        node
    }

    /// An empty `field` is none.
    fn link(&mut self, from: usize, field: &str, to: usize) {
        self.nodes[from].references.push((Some(field.to_owned()).filter(|field| !field.is_empty()), to));
    }

    fn child(&mut self, from: usize, field: &str, class: &str, bytes: u64) -> usize {
        let node = self.add(class, bytes);
        self.link(from, field, node);
        node
    }

    /// The objects and bytes of each class that can be reached.
    fn census(&self) -> BTreeMap<String, [i64; 2]> {
        let mut census = BTreeMap::<_, [i64; 2]>::new();
        let mut seen = BTreeSet::new();
        let mut waiting: Vec<_> = self.roots.iter().map(|&(_, node, _)| node).collect();
        while let Some(index) = waiting.pop() {
            if let Some(node) = self.nodes.get(index).filter(|_| seen.insert(index)) {
                let [objects, bytes] = census.entry(node.class.clone()).or_default();
                *objects += 1;
                *bytes += node.bytes as i64;
                waiting.extend(node.references.iter().map(|&(_, to)| to));
            }
        }
        census
    }
}

impl ObjectGraph for Heap {
    fn roots(&mut self, context: &mut Context) -> anyhow::Result<Vec<Root>> {
        let root = |(name, node, rank): &(String, usize, Rank)| Root {
            name: context.names.add(name),
            address: *node as u64 * SPACING,
            rank: *rank,
        };
        Ok(self.roots.iter().map(root).collect())
    }

    fn object(&mut self, context: &mut Context, address: u64) -> Option<Object> {
        let node = self.nodes.get((address / SPACING) as usize)?;
        let has_references = !node.references.is_empty();
        Some(Object { class: context.names.add(&node.class), bytes: node.bytes, has_references })
    }

    fn references(
        &mut self,
        context: &mut Context,
        address: u64,
        from: u64,
        found: &mut Vec<Reference>,
    ) -> Option<u64> {
        if std::mem::take(&mut self.has_stale_head) {
            context.pages.word(1 << 55)?;
        }
        let rest = &self.nodes[(address / SPACING) as usize].references[from as usize..];
        found.extend(rest.iter().take(REFERENCES_AT_ONCE).map(|(field, to)| Reference {
            address: *to as u64 * SPACING,
            field: field.as_ref().map(|field| context.names.add(field)),
        }));
        (rest.len() > REFERENCES_AT_ONCE).then_some(from + REFERENCES_AT_ONCE as u64)
    }
}

/// The first root is an array without end, whose elements are so far apart. The second holds one string.
struct Endless {
    stride: u64,
}

impl ObjectGraph for Endless {
    fn roots(&mut self, context: &mut Context) -> anyhow::Result<Vec<Root>> {
        let root = |(name, address)| Root { name: context.names.add(name), address, rank: Rank::Named };
        Ok([("ENDLESS", 0), ("MODEST", 16)].map(root).into())
    }

    fn object(&mut self, context: &mut Context, address: u64) -> Option<Object> {
        let has_references = address <= 16;
        Some(Object {
            class: context.names.add(if has_references { "Array" } else { "String" }),
            bytes: 1,
            has_references,
        })
    }

    fn references(&mut self, _: &mut Context, address: u64, from: u64, found: &mut Vec<Reference>) -> Option<u64> {
        let address_of = |index| if address == 0 { 48 + index * self.stride } else { 32 };
        found.extend((from..from + 100).map(|index| Reference { address: address_of(index), field: None }));
        (address == 0).then_some(from + 100)
    }
}

fn own_process() -> Target {
    Target { pid: std::process::id(), ..Target::default() }
}

fn walk_with(graph: impl ObjectGraph + 'static, limits: Limits) -> Result<Walk, Problem> {
    walk_graph(&own_process(), &limits, |_| Ok(Box::new(graph)))
}

/// Walks with so little room that the queue fills and the tree is pruned again and again.
fn cramped_walk(heap: &Heap, max_paths: usize) -> Profile {
    let mut heap = heap.clone();
    let mut context = Context { pages: Pages::within(Memory { pid: std::process::id() }, 0), names: Names::default() };
    let roots = heap.roots(&mut context).unwrap();
    let mut outcome = Walker::new(&mut heap, &mut context, &mut |_| Ok(0.0), CRAMPED_BYTES).walk(roots);
    assert_eq!((outcome.stop, outcome.unfinished.len()), (None, 0));
    outcome.paths.finish(max_paths);
    output::profile_of(&outcome.paths, &context.names, &own_process())
}

fn totals_by(profile: &Profile, key: impl Fn(podspy_profile::Sample<'_>) -> String) -> BTreeMap<String, [i64; 2]> {
    let mut totals = BTreeMap::<_, [i64; 2]>::new();
    for sample in profile.samples() {
        let [objects, bytes] = totals.entry(key(sample)).or_default();
        *objects += sample.values[0];
        *bytes += sample.values[1];
    }
    totals
}

fn census(profile: &Profile) -> BTreeMap<String, [i64; 2]> {
    totals_by(profile, |sample| profile.label(sample.labels, CLASS).unwrap().into())
}

fn by_path(profile: &Profile) -> BTreeMap<String, [i64; 2]> {
    totals_by(profile, |sample| {
        let mut names: Vec<_> = profile.walk(sample.stack).map(|it| profile.string(profile.frame(it).name)).collect();
        names.reverse();
        names.join(";")
    })
}

/// Each path of a roomy walk, with its objects.
fn paths_of(heap: &Heap) -> Vec<String> {
    let mut paths = by_path(&walk_with(heap.clone(), ROOMY).unwrap().profile);
    paths.remove(NOT_HELD).unwrap();
    paths.into_iter().map(|(path, [objects, _])| format!("{path} {objects}")).collect()
}

fn note(walk: &Walk, code: Code) -> &str {
    let found = walk.notes.iter().find(|note| note.code == code);
    &found.unwrap_or_else(|| panic!("no {code} in {:#?}", walk.notes)).message
}

/// Many small objects, each at the end of a path of its own.
fn add_clutter(heap: &mut Heap, roots: usize) {
    for number in 0..roots {
        let root = heap.root(&format!("CLUTTER{number}"), "Config");
        for outer in 0..10 {
            let section = heap.child(root, &format!(".section{outer}"), "Section", 40);
            (0..10).for_each(|inner| _ = heap.child(section, &format!(".key{inner}"), "String", 50 + inner));
        }
    }
}

#[test]
fn every_class_has_its_exact_total_however_little_room_there_is() {
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        let mut heap = Heap::default();
        let (size, classes, fields) = (random.usize(1..40_000), random.u32(1..300), random.u32(1..50));
        (0..size).for_each(|_| _ = heap.add(&format!("Class{}", random.u32(..classes)), random.u64(16..5000)));
        for _ in 0..size * random.usize(1..6) {
            // The first object is a large collection, and a few references dangle.
            let from = if random.u8(..20) == 0 { 0 } else { random.usize(..size) };
            let field = if random.bool() { format!(".field{}", random.u32(..fields)) } else { String::new() };
            heap.link(from, &field, random.usize(..size + 3));
        }
        for number in 0..random.usize(1..3000) {
            let rank = [Rank::Named, Rank::Local, Rank::Internal][random.usize(..3)];
            heap.roots.push((format!("ROOT{}", number % 30), random.usize(..size), rank));
        }
        let max_paths = random.usize(..1000);
        let profile = cramped_walk(&heap, max_paths);
        assert_eq!(census(&profile), heap.census(), "seed {seed}");
        assert!(profile.samples().len() <= max_paths + classes as usize, "seed {seed}");
    }
}

#[test]
fn a_web_that_overflows_the_queue_and_the_stack_stays_under_its_root() {
    let mut random = Rng::with_seed(1);
    let mut heap = Heap::default();
    heap.root("WEB", "Node");
    (0..60_000).for_each(|_| _ = heap.add("Node", 40));
    (0..300_000).for_each(|number| heap.link(number / 5, "", random.usize(..60_000)));
    let profile = cramped_walk(&heap, 100);
    assert_eq!(census(&profile), heap.census());
    let paths = by_path(&profile);
    assert!(paths.keys().all(|path| path.starts_with("WEB;Node")), "{paths:#?}");
    assert!(paths.keys().any(|path| path.contains(OTHER_PATHS)), "nothing overflowed: {paths:#?}");
}

#[test]
fn a_shared_object_goes_to_the_shortest_path_of_the_first_rank() {
    let mut heap = Heap::default();
    let far = heap.root("FAR", "Hash");
    let between = heap.child(far, "", "Array", 40);
    let shared = heap.child(between, "", "String", 40);
    let borrowed = heap.child(between, "", "Row", 40);
    let near = heap.root("NEAR", "Array");
    heap.link(near, "", shared);
    heap.link(far, "", near);
    heap.link(borrowed, ".owner", far);
    heap.roots.push(("ALIAS".into(), near, Rank::Named));
    heap.roots.insert(0, ("local".into(), borrowed, Rank::Local));
    let expected = ["FAR;Hash 1", "FAR;Hash;Array 1", "FAR;Hash;Array;Row 1", "NEAR;Array 1", "NEAR;Array;String 1"];
    assert_eq!(paths_of(&heap), expected);
}

#[test]
fn a_collection_whose_elements_have_just_moved_is_read_again() {
    let mut heap = Heap { has_stale_head: true, ..Heap::default() };
    let leak = heap.root("LEAK", "Array");
    heap.child(leak, "", "String", 40);
    assert_eq!(paths_of(&heap), ["LEAK;Array 1", "LEAK;Array;String 1"]);
}

#[test]
fn large_collections_within_a_large_collection_keep_their_paths() {
    let mut heap = Heap::default();
    let outer = heap.root("ROWS", "Array");
    for number in 0..60_000 {
        let row = heap.child(outer, if number == 50_000 { ".last" } else { "" }, "Row", 40);
        let cells = if number % 20_000 == 0 { 10_000 } else { 1 };
        (0..cells).for_each(|_| _ = heap.child(row, "", "Cell", 40));
    }
    Rng::with_seed(1).shuffle(&mut heap.nodes[outer].references[..40_000]);
    let paths = by_path(&cramped_walk(&heap, 100));
    let counts = ["Row", "Row;Cell", ".last;Row;Cell"].map(|path| paths[&format!("ROWS;Array;{path}")][0]);
    assert_eq!(counts, [59_999, 89_996, 1], "{paths:#?}");
}

#[test]
fn a_long_list_is_a_short_path() {
    let mut heap = Heap::default();
    let mut last = heap.root("HEAD", "Link");
    for _ in 0..100_000 {
        heap.child(last, ".value", "String", 100);
        last = heap.child(last, ".next", "Link", 40);
    }
    let expected = [
        "HEAD;Link 1",
        "HEAD;Link;.next;Link 100000",
        "HEAD;Link;.next;Link;.value;String 99999",
        "HEAD;Link;.value;String 1",
    ];
    assert_eq!(paths_of(&heap), expected);
}

#[test]
fn folding_collections_loses_no_name_of_a_field() {
    let mut heap = Heap::default();
    let app = heap.root("app", "dict");
    let steps = [("", "dict"), ("", "dict"), ("", "Store"), (".cache", "dict"), ("", "dict"), ("", "dict")];
    let inner = steps.into_iter().fold(app, |from, (field, class)| heap.child(from, field, class, 40));
    (0..100).fold(inner, |from, _| heap.child(from, "", "dict", 40));
    let paths = paths_of(&heap);
    assert_eq!(paths.len(), 7, "{paths:#?}");
    assert!(paths.contains(&"app;dict;dict;dict;Store;.cache;dict;dict 51".into()), "{paths:#?}");
}

#[test]
fn a_path_that_never_repeats_is_still_bounded() {
    let mut heap = Heap::default();
    let head = heap.root("HEAD", "Link");
    (0..1000).fold(head, |from, number| heap.child(from, &format!(".next{number}"), "Link", 40));
    let profile = cramped_walk(&heap, 10_000);
    assert_eq!(census(&profile), heap.census());
    assert!(profile.samples().all(|sample| profile.walk(sample.stack).count() <= 100));
}

#[test]
fn a_large_holder_that_is_found_after_the_tree_has_filled_has_its_whole_path() {
    let mut heap = Heap::default();
    add_clutter(&mut heap, 300);
    let app = heap.root("app", "App");
    let steps = [(".state", "State"), ("._state", "dict"), (".audit", "Trail"), (".seen", "list")];
    let list = steps.into_iter().fold(app, |from, (field, class)| heap.child(from, field, class, 16));
    (0..10_000).for_each(|_| _ = heap.child(list, "", "Item", 100));
    let paths = by_path(&cramped_walk(&heap, 100));
    assert_eq!(paths["app;App;.state;State;._state;dict;.audit;Trail;.seen;list;Item"], [10_000, 1_000_000]);
}

#[test]
fn a_change_shows_what_grew_and_shrank_and_not_what_was_pruned_differently() {
    let mut heap = Heap::default();
    add_clutter(&mut heap, 100);
    let [leak, cache] = ["LEAK", "CACHE"].map(|name| heap.root(name, "Array"));
    (0..2000).for_each(|number| _ = heap.child([leak, cache][number % 2], "", "String", 1000));
    let earlier = heap.clone();
    (0..3000).for_each(|_| _ = heap.child(leak, "", "String", 1000));
    heap.nodes[cache].references.truncate(500);

    for (paths_before, paths_after) in [(30, 3000), (3000, 30), (300, 500)] {
        let change = change(&cramped_walk(&earlier, paths_before), &cramped_walk(&heap, paths_after)).unwrap();
        let expected =
            [("CACHE;Array;String".into(), [-500, -500_000]), ("LEAK;Array;String".into(), [3000, 3_000_000])];
        assert_eq!(by_path(&change.profile), expected.into(), "{paths_before} and {paths_after} paths");
        assert!(note(&change, Code::Approximate).contains("grew by 2.86 MiB and others shrank by 488.28 KiB"));
    }
}

#[test]
fn a_leak_is_not_cancelled_by_other_paths_that_shrink() {
    let walk = |leaked: usize, pruned: usize| {
        let mut profile = cramped_walk(&Heap::default(), 100).empty_like();
        for (root, count) in [("SMALL", 1), ("LEAK", leaked), (OTHER_PATHS, pruned)] {
            let stack = [root, "String"]
                .iter()
                .fold(Default::default(), |stack, name| output::extended(&mut profile, stack, name));
            let class = profile.text_label(CLASS, "String");
            let labels = profile.intern_labels(vec![class]);
            profile.add(stack, labels, &[count as i64, 1000 * count as i64]);
        }
        profile
    };
    let change = change(&walk(10, 5000), &walk(3010, 1000)).unwrap();
    assert_eq!(by_path(&change.profile)["LEAK;String"], [3000, 3_000_000]);
}

#[test]
fn an_endless_root_ends_with_the_time_and_starves_no_other() {
    let walk = walk_with(Endless { stride: 16 }, Limits { time: Duration::from_secs(1), cores: 0.2, ..ROOMY }).unwrap();
    let note = note(&walk, Code::PartialWalk);
    assert!(note.contains("ran out of time") && note.contains("had not finished ENDLESS, which"), "{note}");
    let paths = by_path(&walk.profile);
    assert_eq!(paths["MODEST;Array;String"], [1, 1]);
    assert!(paths.contains_key(NOT_WALKED) && !paths.contains_key(NOT_HELD), "{paths:#?}");
    assert_eq!(change(&walk.profile, &walk.profile).unwrap_err().code, Code::PartialWalk);
}

#[test]
fn objects_all_over_the_address_space_end_with_the_memory() {
    let walk = walk_with(Endless { stride: 1 << 20 }, Limits { memory_bytes: 4 << 20, ..ROOMY }).unwrap();
    let note = note(&walk, Code::PartialWalk);
    assert!(note.contains("ran out of memory") && note.contains("finished ENDLESS and 1 other root"), "{note}");
    let refusal = walk_with(Heap::default(), Limits { memory_bytes: 1 << 20, ..ROOMY }).unwrap_err();
    assert_eq!(refusal.code, Code::OutOfMemory);
}

#[test]
fn many_dangling_references_get_a_note_and_too_many_fail_the_walk() {
    let with_dangling = |count| {
        let mut heap = Heap::default();
        let root = heap.root("LIST", "Array");
        (0..1000).for_each(|_| _ = heap.child(root, "", "String", 40));
        (0..count).for_each(|number| heap.link(root, "", 5000 + number));
        walk_with(heap, ROOMY)
    };
    assert!(with_dangling(10).unwrap().notes.iter().all(|note| note.code != Code::SamplesDropped));
    assert!(note(&with_dangling(200).unwrap(), Code::SamplesDropped).starts_with("200 objects"));
    assert_eq!(with_dangling(2000).unwrap_err().code, Code::SamplesDropped);
}

#[test]
fn objects_that_outweigh_the_resident_memory_leave_no_negative_rest() {
    let mut heap = Heap::default();
    let root = heap.root("UNTOUCHED", "Array");
    heap.child(root, "", "Buffer", 1 << 39);
    let walk = walk_with(heap, ROOMY).unwrap();
    assert_eq!(by_path(&walk.profile)[NOT_HELD], [0, 0]);
    assert!(note(&walk, Code::Approximate).contains("add up to 512.00 GiB"));
}

/// A heap that is one buffer, which the process fills only once the walk has asked for its roots or for the buffer.
struct Leak {
    is_filled_with_roots: bool,
    buffer: Vec<u8>,
}

impl Leak {
    const BYTES: usize = 256 << 20;

    fn walk(is_filled_with_roots: bool) -> Walk {
        walk_with(Self { is_filled_with_roots, buffer: Vec::new() }, ROOMY).unwrap()
    }
}

impl ObjectGraph for Leak {
    fn roots(&mut self, context: &mut Context) -> anyhow::Result<Vec<Root>> {
        if self.is_filled_with_roots {
            self.buffer.resize(Self::BYTES, 1);
        }
        Ok(vec![Root { name: context.names.add("SEEN"), address: 0, rank: Rank::Named }])
    }

    fn object(&mut self, context: &mut Context, _: u64) -> Option<Object> {
        self.buffer.resize(Self::BYTES, 1);
        Some(Object { class: context.names.add("Buffer"), bytes: Self::BYTES as u64, has_references: false })
    }

    fn references(&mut self, _: &mut Context, _: u64, _: u64, _: &mut Vec<Reference>) -> Option<u64> {
        None
    }
}

/// The walk measures the process after it has dropped the graph.
impl Drop for Leak {
    fn drop(&mut self) {
        std::mem::take(&mut self.buffer).leak();
    }
}

#[test]
fn a_leak_while_the_roots_are_listed_is_not_taken_from_what_no_object_holds() {
    let bytes_before = Footprint::of(std::process::id()).unwrap().total_bytes() as i64;
    let [_, not_held] = by_path(&Leak::walk(true).profile)[NOT_HELD];
    assert!(not_held >= bytes_before / 2, "{not_held} of {bytes_before}");
}

#[test]
fn a_leak_during_the_walk_leaves_a_rest_and_a_note() {
    let walk = Leak::walk(false);
    assert!(by_path(&walk.profile)[NOT_HELD][1] > 0);
    assert!(note(&walk, Code::Approximate).contains("during its walk, so [not held by objects] may be off"));
}

#[test]
fn a_process_that_exits_during_the_walk_leaves_what_was_covered() {
    let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
    let target = Target { pid: child.id(), ..Target::default() };
    // Until it has called `exec` and gone to sleep, it is not yet the program that is to be walked.
    while !std::fs::read_to_string(format!("/proc/{}/stat", target.pid)).unwrap().contains("(sleep) S") {}
    let outcome = walk_graph(&target, &ROOMY, |_| {
        child.kill()?;
        child.wait()?;
        Ok(Box::new(Endless { stride: 16 }))
    });
    let walk = outcome.unwrap();
    assert!(note(&walk, Code::PartialWalk).contains("ended with the process"));
    assert_eq!(walk_graph(&target, &ROOMY, |_| unreachable!()).unwrap_err().code, Code::TargetExited);
}

#[test]
fn what_is_read_before_the_walk_begins_keeps_to_the_share_of_a_cpu_too() {
    let mut heap = Heap::default();
    heap.root("ROWS", "Array");
    let mut elapsed = Duration::ZERO;
    let walk = walk_graph(&own_process(), &Limits { cores: 0.1, ..ROOMY }, |context| {
        let (began, before) = (Instant::now(), cpu_time());
        while cpu_time() - before < Duration::from_millis(60) {
            context.pages.forget_all();
            context.pages.word(b"a static".as_ptr() as u64);
        }
        elapsed = began.elapsed();
        Ok(Box::new(heap))
    });
    assert!(walk.is_ok() && elapsed >= Duration::from_millis(450), "{elapsed:?}");
}

#[test]
fn once_the_time_is_up_no_root_is_read_at_full_speed() {
    let limits = Limits { time: Duration::from_millis(100), cores: 0.01, ..ROOMY };
    let outcome = walk_graph(&own_process(), &limits, |context| {
        let before = cpu_time();
        while context.pages.word(b"a static".as_ptr() as u64).is_some() {
            context.pages.forget_all();
            assert!(cpu_time() - before < Duration::from_secs(1));
        }
        anyhow::bail!("its roots cannot be read")
    });
    let problem = outcome.unwrap_err();
    assert!(problem.code == Code::PartialWalk && problem.message.contains("as it listed the roots"), "{problem}");
}

#[test]
fn large_buffers_that_may_never_have_been_touched_are_noted() {
    let has_note = |unprobed_bytes| {
        let mut heap = Heap::default();
        heap.root("ROWS", "Array");
        let walk = walk_graph(&own_process(), &ROOMY, |context| {
            context.pages.unprobed_bytes = unprobed_bytes;
            Ok(Box::new(heap))
        });
        walk.unwrap().notes.iter().any(|note| note.message.contains("even if it was never touched"))
    };
    assert_eq!([0, 1 << 30].map(has_note), [false, true]);
}
