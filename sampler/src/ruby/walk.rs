//! Makes a stack of a snapshot, and keeps out of it whatever the thread was not really doing.
//!
//! The thread calls and returns many times while it is copied, so the innermost frames may be left over from earlier
//! calls. A frame is believed if its caller is stopped at a call of that very method or block, or else if it stays
//! in place for a few microseconds. The stack ends before the first that does neither, so its time goes to its caller.

use std::rc::Rc;

use super::code::{Call, Code, Role, SeenAs};
use super::method::{Body, Method};
use super::resolver::Resolver;
use super::snapshot::{Environment, RawFrame, Snapshot};
use crate::look::Frame;

/// More frames than can return in the time between two parts of a copy.
const VOLATILE_FRAMES: usize = 16;
const DEEPEST_NESTING: usize = 64;
const KIND_MASK: u64 = 0x7fff_0001;
const METHOD_FRAME: u64 = 0x1111_0001;
const BLOCK_FRAME: u64 = 0x2222_0001;
const C_FRAME: u64 = 0x5555_0001;
const IS_OUTERMOST: u64 = 0b10;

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
}

/// The frames, outermost first. `None` if the copy is torn below its innermost frames.
pub fn walk(snapshot: &mut Snapshot, resolver: &mut Resolver, is_running: bool) -> Option<Vec<Frame>> {
    let depth = snapshot.frames.len();
    let volatile_from = if is_running { depth.min(snapshot.lasting).saturating_sub(VOLATILE_FRAMES) } else { depth };
    let mut frames = Vec::with_capacity(depth + 2);
    // For each frame in doubt: its index, and the length of the stack without it.
    let mut doubts = Vec::new();
    let mut caller: Option<(RawFrame, Step)> = None;
    let no_file: Rc<str> = "".into();
    for index in 0..depth {
        let raw = snapshot.frames[index];
        let step = match read_step(snapshot, resolver, raw, index + 1 == depth, &no_file) {
            Ok(Some(step)) => step,
            Ok(None) => {
                caller = None;
                continue;
            }
            Err(Unreadable) if index >= volatile_from => break,
            Err(Unreadable) => return None,
        };
        let is_proven = || {
            caller.as_ref().is_some_and(|(caller_raw, caller)| proves(snapshot, (caller_raw, caller), (&raw, &step)))
        };
        if !step.is_sound || index >= volatile_from && !is_proven() {
            doubts.push((index, frames.len()));
        }
        // Since 3.4, a backtrace shows a clause as the line of its method.
        if step.role == Some(Role::Clause)
            && resolver.heap.layout.is_at_least(3, 4)
            && let Some(Frame { line, .. }) = frames.last_mut()
        {
            *line = step.frame.line;
        } else {
            frames.push(step.frame.clone());
        }
        caller = Some((raw, step));
    }
    if let Some(&(first, _)) = doubts.first() {
        let stable = snapshot.confirm(resolver.heap.memory, first);
        match doubts.iter().find(|&&(index, _)| index >= stable) {
            Some(&(index, _)) if index < volatile_from => return None,
            Some(&(_, length)) => frames.truncate(length),
            None => {}
        }
    }
    Some(frames)
}

struct Unreadable;

/// `None` for the frames that Ruby's own backtraces leave out.
fn read_step(
    snapshot: &mut Snapshot,
    resolver: &mut Resolver,
    raw: RawFrame,
    is_innermost: bool,
    no_file: &Rc<str>,
) -> Result<Option<Step>, Unreadable> {
    let own = snapshot.environment(resolver.heap.memory, raw.environment).ok_or(Unreadable)?;
    let kind = own.flags & KIND_MASK;
    if raw.code == 0 && kind == C_FRAME {
        let method = resolver.method(own.method).ok_or(Unreadable)?;
        let Body::C(name) = &method.body else { return Ok(None) };
        let frame = Frame { name: name.clone(), file: no_file.clone(), line: 0 };
        return Ok(Some(Step {
            frame,
            role: None,
            method: Some(method),
            scope: Some(own),
            call: None,
            is_sound: true,
        }));
    }
    // A JIT sets a frame's program counter only when it makes a call.
    if raw.code == 0 || raw.pc == 0 && !(is_innermost && matches!(kind, METHOD_FRAME | BLOCK_FRAME)) {
        return Ok(None);
    }

    let code = resolver.code(raw.code).ok_or(Unreadable)?;
    let position = code.position(&resolver.heap, raw.pc);
    let mut chain = std::iter::successors(Some(own), |inner| {
        snapshot
            .environment(resolver.heap.memory, Some(inner.link & !0b11).filter(|_| inner.flags & IS_OUTERMOST == 0)?)
    });
    let scope = if own.flags & IS_OUTERMOST != 0 {
        Some(own)
    } else {
        chain.by_ref().take(DEEPEST_NESTING).find(|outer| outer.flags & IS_OUTERMOST != 0)
    };
    let method =
        scope.filter(|scope| scope.flags & KIND_MASK == METHOD_FRAME).and_then(|scope| resolver.method(scope.method));
    let method = method.filter(|method| matches!(method.body, Body::Ruby(body) if body == code.outermost));
    let seen_as = name(&code, method);
    let is_sound = (position.is_some() || is_innermost) && (seen_as.is_some() || !is_in_method(&code, raw, resolver));
    let (name, method) = seen_as.map_or_else(|| (code.label.clone(), None), |seen| (seen.name, Some(seen.method)));
    let position = position.unwrap_or_default();
    let frame = Frame { name, file: code.file.clone(), line: position.line };
    Ok(Some(Step { frame, role: Some(code.role), method, scope, call: position.call, is_sound }))
}

fn is_in_method(code: &Code, raw: RawFrame, resolver: &mut Resolver) -> bool {
    let is_part_of_one = code.outermost != raw.code && code.role != Role::Other;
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
