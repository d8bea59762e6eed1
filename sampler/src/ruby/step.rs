//! One frame of a snapshot: what it runs, and whether its caller really called it.

use std::rc::Rc;

use super::code::{Call, Code, Role, SeenAs};
use super::doubt::Doubt;
use super::method::{Body, Method};
use super::resolver::Resolver;
use super::snapshot::{Environment, GivenBlock, RawFrame, Snapshot};
use crate::stack::Frame;

const DEEPEST_NESTING: usize = 64;
const KIND_MASK: u64 = 0x7fff_0001;
const METHOD_FRAME: u64 = 0x1111_0001;
const BLOCK_FRAME: u64 = 0x2222_0001;
const C_FRAME: u64 = 0x5555_0001;

/// All that a frame's name and line depend on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Key {
    pc: u64,
    /// 0 for a C method.
    code: u64,
    /// 0 outside any method.
    method: u64,
}

/// A frame, with what the next one is judged by.
pub struct Step {
    raw: RawFrame,
    pub frame: Frame,
    pub role: Option<Role>,
    method: Option<Rc<Method>>,
    /// The method's own environment.
    scope: Option<Environment>,
    call: Option<Call>,
    /// Its parts agree with each other.
    is_sound: bool,
    /// Whether all that its key points to is old. `None` if the key does not determine it.
    pub is_old: Option<bool>,
}

pub struct Unreadable;

/// The frame's key and its method's environment, or `None` for a frame that Ruby's own backtraces leave out.
pub fn identify(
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

pub fn resolve(
    resolver: &mut Resolver,
    raw: RawFrame,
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
            raw,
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
    Ok(Some(Step { raw, frame, role: Some(code.role), method, scope, call: position.call, is_sound, is_old }))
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

/// Only a volatile frame, one that may have changed during the copy, needs its caller's word.
pub fn doubt_of(
    snapshot: &Snapshot,
    resolver: &mut Resolver,
    caller: Option<&Step>,
    step: &Step,
    is_volatile: bool,
) -> Option<Doubt> {
    if !is_volatile || caller.is_some_and(|caller| proves(snapshot, resolver, caller, step)) {
        return (!step.is_sound).then_some(Doubt::Unsound);
    }
    let is_contradicted = caller.is_some_and(|caller| contradicts(resolver, caller, step));
    Some(if is_contradicted { Doubt::Contradicted } else { Doubt::Unproven(step.raw) })
}

/// A C frame has no position to tell by.
pub fn has_returned(resolver: &mut Resolver, frame: RawFrame) -> bool {
    frame.code != 0 && resolver.code(frame.code).is_none_or(|code| !code.is_under_way_at(&resolver.heap, frame.pc))
}

/// Whether the caller is stopped at a call of another name than this C method's, which passes no call on.
fn contradicts(resolver: &mut Resolver, caller: &Step, callee: &Step) -> bool {
    let (None, Some(call), Some(method)) = (callee.role, caller.call, &callee.method) else { return false };
    call.name_id != method.called_id
        && resolver.names.symbol(call.name_id).is_some_and(|name| !["send", "__send__", "call"].contains(&&*name))
}

/// Whether the caller is stopped at a call of this callee.
fn proves(snapshot: &Snapshot, resolver: &mut Resolver, caller: &Step, callee: &Step) -> bool {
    let is_on_self = caller.raw.receiver == callee.raw.receiver;
    match (callee.role, caller.call, &callee.method) {
        (Some(Role::Block), call, _) => {
            let is_yielding = caller.role.is_none() || call.is_some_and(|call| call.name_id == 0);
            let given = caller.scope.filter(|_| is_yielding).and_then(|scope| snapshot.given_block(scope));
            given.is_some_and(|given| is_the_block(given, callee.raw.code, |code| Some(resolver.code(code)?.outermost)))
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

/// Even one frame is not copied at one moment: its code may be of one call and its block of the next. So the block
/// must also be part of the method that gave it.
fn is_the_block(given: GivenBlock, code: u64, mut method_of: impl FnMut(u64) -> Option<u64>) -> bool {
    given.code == code && method_of(code).is_some_and(|method| method_of(given.giver) == Some(method))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_proven_only_by_a_frame_of_the_method_that_it_is_part_of() {
        // Method 10 has the blocks 11 and 12, and 0 cannot be read.
        let method_of = |code: u64| (code > 0).then_some(code / 10 * 10);
        let proofs = [(11, 10), (11, 12), (11, 20), (11, 0), (12, 10)]
            .map(|(code, giver)| is_the_block(GivenBlock { code, giver }, 11, method_of));
        assert_eq!(proofs, [true, true, false, false, false]);
    }
}
