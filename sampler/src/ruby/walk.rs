//! Makes a stack of a snapshot, and keeps out of it whatever the thread was not really doing.
//!
//! The thread calls and returns many times while it is copied, so the innermost frames may be left over from earlier
//! calls. A frame is believed if its caller is stopped at a call of that very method or block, or else if it stays
//! in place for a few microseconds. The stack ends before the first that does neither, so its time goes to its caller.

use std::rc::Rc;

use super::code::{Call, Code, Role, SeenAs};
use super::collector::Epoch;
use super::method::{Body, Method};
use super::resolver::Resolver;
use super::snapshot::{Environment, RawFrame, Snapshot};
use crate::stack::{Frame, Stack};

/// More frames than can return in the time between two parts of a copy.
const VOLATILE_FRAMES: usize = 16;
const DEEPEST_NESTING: usize = 64;
const KIND_MASK: u64 = 0x7fff_0001;
const METHOD_FRAME: u64 = 0x1111_0001;
const BLOCK_FRAME: u64 = 0x2222_0001;
const C_FRAME: u64 = 0x5555_0001;

/// All that a frame's name and line depend on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Key {
    pc: u64,
    /// 0 for a C method.
    code: u64,
    /// 0 outside any method.
    method: u64,
}

/// A frame, with what the next one is judged by.
struct Step {
    frame: Frame,
    role: Option<Role>,
    method: Option<Rc<Method>>,
    /// The method's own environment.
    scope: Option<Environment>,
    call: Option<Call>,
    /// Its parts agree with each other.
    is_sound: bool,
    /// Whether all that its key points to is old. `None` if the key does not determine it.
    is_old: Option<bool>,
}

#[derive(Clone, Default)]
struct Remembered {
    stack: Stack,
    /// What it was made from, in which epoch, and whether of old objects alone.
    source: Option<(Key, Epoch, bool)>,
}

/// Remembers the last frame at each depth. Most of a stack is that of the sample before, and looking each frame up
/// again would cost more, in cache misses, than all the system calls.
pub struct Walker {
    by_depth: Vec<Remembered>,
    truncated: Stack,
    no_file: Rc<str>,
}

impl Default for Walker {
    fn default() -> Self {
        Self {
            by_depth: Vec::new(),
            truncated: Stack::default().call(Frame::marker("[truncated]")),
            no_file: "".into(),
        }
    }
}

impl Walker {
    /// `None` if the copy is torn below its innermost frames.
    pub fn walk(&mut self, snapshot: &mut Snapshot, resolver: &mut Resolver, is_running: bool) -> Option<Stack> {
        let depth = snapshot.frames.len();
        let volatile_from =
            if is_running { depth.min(snapshot.lasting).saturating_sub(VOLATILE_FRAMES) } else { depth };
        self.by_depth.resize(depth.max(self.by_depth.len()), Remembered::default());
        let mut stack = if snapshot.is_truncated { self.truncated.clone() } else { Stack::default() };
        // For each frame in doubt: its index, and the stack without it.
        let mut doubts = Vec::new();
        let mut caller: Option<(RawFrame, Step)> = None;
        for (index, remembered) in self.by_depth[..depth].iter_mut().enumerate() {
            let (raw, is_innermost) = (snapshot.frames[index], index + 1 == depth);
            let read = match identify(snapshot, resolver, raw, is_innermost) {
                Ok(Some((key, scope))) => {
                    let holds =
                        |(old, epoch, is_old): (Key, Epoch, bool)| old == key && epoch.outlasts(resolver.epoch, is_old);
                    if let Some(call) = remembered
                        .stack
                        .innermost()
                        .filter(|_| index + 1 < volatile_from && remembered.source.is_some_and(holds))
                    {
                        stack = stack.call_as_in(&call.frame, &remembered.stack);
                        remembered.stack = stack.clone();
                        caller = None;
                        continue;
                    }
                    resolve(resolver, key, scope, is_innermost, &self.no_file).map(|step| step.map(|step| (key, step)))
                }
                other => other.map(|_| None),
            };
            let (key, step) = match read {
                Ok(Some(read)) => read,
                Ok(None) => {
                    caller = None;
                    continue;
                }
                Err(Unreadable) if index >= volatile_from => break,
                Err(Unreadable) => return None,
            };
            let is_proven = || {
                caller
                    .as_ref()
                    .is_some_and(|(caller_raw, caller)| proves(snapshot, (caller_raw, caller), (&raw, &step)))
            };
            if !step.is_sound || index >= volatile_from && !is_proven() {
                doubts.push((index, stack.clone()));
            }
            // Since 3.4, a backtrace shows a clause as the line of its method.
            match stack
                .innermost()
                .filter(|_| step.role == Some(Role::Clause) && resolver.heap.layout.is_at_least(3, 4))
            {
                Some(method) => {
                    stack = method.callers.clone().call(Frame { line: step.frame.line, ..method.frame.clone() })
                }
                None => {
                    stack = stack.call_as_in(&step.frame, &remembered.stack);
                    *remembered = Remembered {
                        stack: stack.clone(),
                        source: step.is_old.map(|is_old| (key, resolver.epoch, is_old)),
                    };
                }
            }
            caller = Some((raw, step));
        }
        let Some(&(first, _)) = doubts.first() else { return Some(stack) };
        let stable = snapshot.confirm(resolver.heap.memory, first);
        match doubts.into_iter().find(|&(index, _)| index >= stable) {
            Some((index, callers)) => (index >= volatile_from).then_some(callers),
            None => Some(stack),
        }
    }
}

struct Unreadable;

/// The frame's key and its method's environment, or `None` for a frame that Ruby's own backtraces leave out.
fn identify(
    snapshot: &mut Snapshot,
    resolver: &Resolver,
    raw: RawFrame,
    is_innermost: bool,
) -> Result<Option<(Key, Option<Environment>)>, Unreadable> {
    let mut environment = |address| snapshot.environment(resolver.heap.memory, address);
    let own = environment(raw.environment).ok_or(Unreadable)?;
    let kind = own.flags & KIND_MASK;
    if raw.code == 0 {
        return Ok((kind == C_FRAME).then_some((Key { method: own.method, ..Key::default() }, Some(own))));
    }
    // A JIT sets a frame's program counter only when it makes a call.
    if raw.pc == 0 && !(is_innermost && matches!(kind, METHOD_FRAME | BLOCK_FRAME)) {
        return Ok(None);
    }
    let outermost =
        std::iter::successors(Some(own), |inner| environment(inner.enclosing()?)).take(DEEPEST_NESTING).last();
    let scope = outermost.filter(|scope| scope.flags & KIND_MASK == METHOD_FRAME);
    Ok(Some((Key { pc: raw.pc, code: raw.code, method: scope.map_or(0, |scope| scope.method) }, scope)))
}

fn resolve(
    resolver: &mut Resolver,
    key: Key,
    scope: Option<Environment>,
    is_innermost: bool,
    no_file: &Rc<str>,
) -> Result<Option<Step>, Unreadable> {
    let method = resolver.method(key.method);
    let is_method_old = key.method == 0 || method.as_ref().is_some_and(|method| method.old_entry == Some(key.method));
    if key.code == 0 {
        let method = method.ok_or(Unreadable)?;
        let Body::C(name) = &method.body else { return Ok(None) };
        let frame = Frame { name: name.clone(), file: no_file.clone(), line: 0 };
        return Ok(Some(Step {
            frame,
            role: None,
            method: Some(method),
            scope,
            call: None,
            is_sound: true,
            is_old: Some(is_method_old),
        }));
    }
    let code = resolver.code(key.code).ok_or(Unreadable)?;
    let position = code.position(&resolver.heap, key.pc);
    let method = method.filter(|method| matches!(method.body, Body::Ruby(body) if body == code.outermost));
    let has_all_parts = method.is_some() || !is_in_method(&code, key.code, resolver);
    let seen_as = name(&code, method);
    let is_sound = (position.is_some() || is_innermost) && (seen_as.is_some() || has_all_parts);
    let is_old = (has_all_parts && position.is_some()).then_some(code.is_old && is_method_old);
    let (name, method) = seen_as.map_or_else(|| (code.label.clone(), None), |seen| (seen.name, Some(seen.method)));
    let position = position.unwrap_or_default();
    let frame = Frame { name, file: code.file.clone(), line: position.line };
    Ok(Some(Step { frame, role: Some(code.role), method, scope, call: position.call, is_sound, is_old }))
}

fn is_in_method(code: &Code, address: u64, resolver: &mut Resolver) -> bool {
    let is_part_of_one = code.outermost != address && code.role != Role::Other;
    code.role == Role::Method
        || is_part_of_one && resolver.code(code.outermost).is_some_and(|outer| outer.role == Role::Method)
}

/// The code's name as part of `method`. If the copy's method entry is of another call, one class that the code has
/// always been seen in serves as well.
fn name(code: &Code, method: Option<Rc<Method>>) -> Option<SeenAs> {
    let mut seen_as = code.seen_as.borrow_mut();
    let Some(method) = method.filter(|_| code.role != Role::Other) else {
        return seen_as.clone().filter(|seen| seen.is_only_one);
    };
    match &mut *seen_as {
        Some(seen) if seen.method.qualifier == method.qualifier => seen.method = method,
        earlier => {
            // "block (2 levels) in call" becomes "block (2 levels) in Class#call".
            let nesting =
                code.label.rfind(" in ").filter(|_| code.role != Role::Method).map_or(0, |at| at + " in ".len());
            let name = format!("{}{}{}", &code.label[..nesting], method.qualifier, &code.label[nesting..]).into();
            *earlier = Some(SeenAs { method, name, is_only_one: earlier.is_none() });
        }
    }
    seen_as.clone()
}

/// Whether the caller is stopped at a call of this callee.
fn proves(snapshot: &Snapshot, (caller_raw, caller): (&RawFrame, &Step), (raw, callee): (&RawFrame, &Step)) -> bool {
    let is_on_self = caller_raw.receiver == raw.receiver;
    match (callee.role, caller.call, &callee.method) {
        (Some(Role::Block), call, _) => {
            let is_yielding = caller.role.is_none() || call.is_some_and(|call| call.name_id == 0);
            is_yielding && caller.scope.and_then(|scope| snapshot.given_block(scope)) == Some(raw.code)
        }
        (None | Some(Role::Method), Some(Call { name_id: 0, .. }), Some(method)) => {
            is_on_self
                && caller
                    .method
                    .as_ref()
                    .is_some_and(|own| own.original_id == method.called_id && own.qualifier != method.qualifier)
        }
        (None | Some(Role::Method), Some(call), Some(method)) => {
            call.name_id == method.called_id && (is_on_self || !call.is_on_self)
        }
        _ => false,
    }
}
