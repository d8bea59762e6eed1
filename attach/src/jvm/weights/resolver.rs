//! Finds the stack, the labels and the time of an event, and reads each constant only once.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use podspy_profile::{LabelsId, StackId};

use crate::jvm::builder::{Builder, Function};
use crate::jvm::jfr::Value;

const NO_STACK: &str = "[no Java stack]";
/// JFR records no more than this.
const MAX_FRAMES: usize = 2048;
const MAX_CACHED_METHODS: usize = 20_000;

pub struct Resolver<'a> {
    pub builder: &'a mut Builder,
    /// When this part began, and where it lies on the profile's timeline.
    start_unix_nanos: i64,
    span: Range<Duration>,
    methods: HashMap<usize, Rc<Function>>,
    stacks: HashMap<usize, StackId>,
    threads: HashMap<usize, LabelsId>,
}

impl<'a> Resolver<'a> {
    pub fn new(builder: &'a mut Builder, start_unix_nanos: i64, span: Range<Duration>) -> Self {
        Self {
            builder,
            start_unix_nanos,
            span,
            methods: HashMap::new(),
            stacks: HashMap::new(),
            threads: HashMap::new(),
        }
    }

    /// Counts the event as one sample of this weight. `leaf` is a further frame inside its stack.
    pub fn add(&mut self, event: Value<'_>, thread: Option<Value<'_>>, leaf: Option<&str>, weight: i64) {
        let mut stack = match event.get("stackTrace").map(|trace| self.stack(trace)) {
            Some(stack) if stack != StackId::default() => stack,
            _ => self.builder.marker(StackId::default(), NO_STACK),
        };
        if let Some(leaf) = leaf {
            stack = self.builder.marker(stack, leaf);
        }
        let labels = thread.map_or(LabelsId::default(), |thread| self.labels(thread));
        self.builder.add(Some(self.offset(event).as_micros() as u64), stack, labels, &[1, weight]);
    }

    fn offset(&self, event: Value<'_>) -> Duration {
        let of_chunk = event.chunk.start_unix_nanos.saturating_sub(self.start_unix_nanos).max(0).cast_unsigned();
        let in_chunk = event.chunk.since_start(event.number("startTime").unwrap_or(0));
        (self.span.start + Duration::from_nanos(of_chunk) + in_chunk).min(self.span.end)
    }

    fn labels(&mut self, thread: Value<'_>) -> LabelsId {
        *self.threads.entry(thread.identity()).or_insert_with(|| {
            // A server may have a virtual thread for each request, so they share one label.
            let name = if thread.is_true("virtual") { Some("virtual threads".to_owned()) } else { name_of(thread) };
            self.builder.labels(tid_of(thread), &[("thread", &name.unwrap_or_default())])
        })
    }

    fn stack(&mut self, trace: Value<'_>) -> StackId {
        if let Some(&known) = self.stacks.get(&trace.identity()) {
            return known;
        }
        let frames = trace.items("frames").into_iter().flatten().take(MAX_FRAMES);
        let frames: Vec<_> = frames.map(|frame| (self.function(frame), line_of(frame))).collect();
        let outermost_first = frames.iter().rev().map(|(function, line)| (&**function, *line));
        let stack = self.builder.stack(trace.is_true("truncated"), outermost_first);
        self.stacks.insert(trace.identity(), stack);
        stack
    }

    fn function(&mut self, frame: Value<'_>) -> Rc<Function> {
        let unknown = || Function::marker("[unknown method]");
        let Some(method) = frame.get("method") else { return Rc::new(unknown()) };
        if self.methods.len() >= MAX_CACHED_METHODS {
            self.methods.clear();
        }
        let read = || Some(Function::method(&method.get("type")?.text("name")?, &method.text("name")?, None));
        self.methods.entry(method.identity()).or_insert_with(|| Rc::new(read().unwrap_or_else(unknown))).clone()
    }
}

/// The kernel's ID of a thread. A virtual thread has none.
pub fn tid_of(thread: Value<'_>) -> Option<u32> {
    u32::try_from(thread.number("osThreadId")?).ok().filter(|&tid| tid != 0 && !thread.is_true("virtual"))
}

pub fn name_of(thread: Value<'_>) -> Option<String> {
    thread.text("javaName").or_else(|| thread.text("osName"))
}

/// A method without lines has -1, in 32 bits or in 64.
fn line_of(frame: Value<'_>) -> u32 {
    frame.number("lineNumber").map_or(0, |line| (line as i32).max(0).cast_unsigned())
}
