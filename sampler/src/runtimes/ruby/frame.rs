//! One frame of a snapshot: what it runs, and whether its caller really called it.

use std::rc::Rc;

use super::code::{Call, Code, QualifiedName, Role};
use super::method::{Body, Method};
use super::resolver::Resolver;
use super::snapshot::{Environment, GivenBlock, RawFrame, Snapshot};
use super::validate::Anomaly;
use crate::sample::stack::Frame;

const MAX_NESTING: usize = 64;
/// An environment's flags say which kind of frame it belongs to.
const KIND_MASK: u64 = 0x7fff_0001;
const METHOD_FRAME: u64 = 0x1111_0001;
const BLOCK_FRAME: u64 = 0x2222_0001;
const C_FRAME: u64 = 0x5555_0001;

/// All that a frame's name and line depend on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FrameKey {
    pc: u64,
    /// The address of its code, or 0 for a C method.
    code: u64,
    /// The address of its method entry, or 0 outside any method.
    method: u64,
}

/// A frame, with what its callee is checked against.
pub struct ResolvedFrame {
    raw: RawFrame,
    pub frame: Frame,
    pub role: Option<Role>,
    method: Option<Rc<Method>>,
    /// The method's own environment.
    scope: Option<Environment>,
    call: Option<Call>,
    /// Whether its parts agree with each other.
    is_consistent: bool,
    /// Whether all that its key points to is in the old generation. It is `None` if the key does not determine the
    /// frame, which must then not be reused.
    pub is_old: Option<bool>,
}

/// The frame points to something that is not what it should be.
pub struct Unreadable;

/// The frame's key and its method's environment, or `None` for a frame that Ruby's own backtraces leave out.
pub fn identify(
    snapshot: &mut Snapshot,
    resolver: &Resolver,
    raw: RawFrame,
    is_innermost: bool,
) -> Result<Option<(FrameKey, Option<Environment>)>, Unreadable> {
    let mut environment = |address| snapshot.environment(resolver.heap.memory, address);
    let own = environment(raw.environment).ok_or(Unreadable)?;
    let kind = own.flags & KIND_MASK;
    if raw.code == 0 {
        let key = FrameKey { method: own.method, ..FrameKey::default() };
        return Ok(if kind == C_FRAME { Some((key, Some(own))) } else { None });
    }
    // A JIT sets a frame's program counter only when it makes a call.
    if raw.pc == 0 && !(is_innermost && matches!(kind, METHOD_FRAME | BLOCK_FRAME)) {
        return Ok(None);
    }
    let outermost = std::iter::successors(Some(own), |inner| environment(inner.enclosing()?)).take(MAX_NESTING).last();
    let scope = outermost.filter(|scope| scope.flags & KIND_MASK == METHOD_FRAME);
    Ok(Some((FrameKey { pc: raw.pc, code: raw.code, method: scope.map_or(0, |scope| scope.method) }, scope)))
}

/// Finds a frame's name and line. Returns `None` for a frame that Ruby's own backtraces leave out.
pub fn resolve(
    resolver: &mut Resolver,
    raw: RawFrame,
    key: FrameKey,
    scope: Option<Environment>,
    is_innermost: bool,
    no_file: &Rc<str>,
) -> Result<Option<ResolvedFrame>, Unreadable> {
    let method = resolver.method(key.method);
    let is_method_old = key.method == 0 || method.as_ref().is_some_and(|method| method.old_entry == Some(key.method));
    if key.code == 0 {
        let method = method.ok_or(Unreadable)?;
        let Body::C(name) = &method.body else { return Ok(None) };
        let frame = Frame::new(name.clone(), no_file.clone(), 0);
        return Ok(Some(ResolvedFrame {
            raw,
            frame,
            role: None,
            method: Some(method),
            scope,
            call: None,
            is_consistent: true,
            is_old: Some(is_method_old),
        }));
    }
    let code = resolver.code(key.code).ok_or(Unreadable)?;
    let position = code.position(&resolver.heap, key.pc);
    let method = method.filter(|method| matches!(method.body, Body::Ruby(body) if body == code.outermost));
    let has_all_parts = method.is_some() || !is_in_method(&code, key.code, resolver);
    let qualified_name = qualify(&code, method);
    let is_consistent = (position.is_some() || is_innermost) && (qualified_name.is_some() || has_all_parts);
    let is_determined_by_key = has_all_parts && position.is_some();
    let is_old = if is_determined_by_key { Some(code.is_old && is_method_old) } else { None };
    let (name, method) = match qualified_name {
        Some(QualifiedName { name, method, .. }) => (name, Some(method)),
        None => (code.label.clone(), None),
    };
    let position = position.unwrap_or_default();
    let frame = Frame::new(name, code.file.clone(), position.line);
    Ok(Some(ResolvedFrame {
        raw,
        frame,
        role: Some(code.role),
        method,
        scope,
        call: position.call,
        is_consistent,
        is_old,
    }))
}

fn is_in_method(code: &Code, address: u64, resolver: &mut Resolver) -> bool {
    let is_part_of_one = code.outermost != address && code.role != Role::Other;
    code.role == Role::Method
        || (is_part_of_one && resolver.code(code.outermost).is_some_and(|outer| outer.role == Role::Method))
}

/// The code's name as part of `method`. If the copy's method entry is of another call, one class that the code has
/// always been seen in serves as well.
fn qualify(code: &Code, method: Option<Rc<Method>>) -> Option<QualifiedName> {
    let mut qualified_name = code.qualified_name.borrow_mut();
    let Some(method) = method.filter(|_| code.role != Role::Other) else {
        return qualified_name.clone().filter(|seen| seen.is_unambiguous);
    };
    match &mut *qualified_name {
        Some(seen) if seen.method.qualifier == method.qualifier => seen.method = method,
        earlier => {
            // "block (2 levels) in call" becomes "block (2 levels) in Class#call".
            let nesting =
                code.label.rfind(" in ").filter(|_| code.role != Role::Method).map_or(0, |at| at + " in ".len());
            let name = format!("{}{}{}", &code.label[..nesting], method.qualifier, &code.label[nesting..]).into();
            *earlier = Some(QualifiedName { method, name, is_unambiguous: earlier.is_none() });
        }
    }
    qualified_name.clone()
}

/// Checks a frame. Only a volatile one, which may have changed during the copy, is checked against its caller.
pub fn find_anomaly(
    snapshot: &Snapshot,
    resolver: &mut Resolver,
    caller: Option<&ResolvedFrame>,
    callee: &ResolvedFrame,
    is_volatile: bool,
) -> Option<Anomaly> {
    if !is_volatile || caller.is_some_and(|caller| proves(snapshot, resolver, caller, callee)) {
        return if callee.is_consistent { None } else { Some(Anomaly::Inconsistent) };
    }
    let is_contradicted = caller.is_some_and(|caller| contradicts(resolver, caller, callee));
    Some(if is_contradicted { Anomaly::Contradicted } else { Anomaly::Unproven(callee.raw) })
}

/// Whether the frame's program counter is past a return. A C frame has no counter to tell by.
pub fn has_returned(resolver: &mut Resolver, frame: RawFrame) -> bool {
    frame.code != 0 && resolver.code(frame.code).is_none_or(|code| !code.is_executing_at(&resolver.heap, frame.pc))
}

/// Whether the callee is a C method, and the caller is stopped at a call of another name. A method such as `send`
/// passes its call on, so it contradicts nothing.
fn contradicts(resolver: &mut Resolver, caller: &ResolvedFrame, callee: &ResolvedFrame) -> bool {
    let (None, Some(call), Some(method)) = (callee.role, caller.call, &callee.method) else { return false };
    call.name_id != method.called_id
        && resolver.names.symbol(call.name_id).is_some_and(|name| !["send", "__send__", "call"].contains(&&*name))
}

/// Whether the caller is stopped at a call of this callee.
fn proves(snapshot: &Snapshot, resolver: &mut Resolver, caller: &ResolvedFrame, callee: &ResolvedFrame) -> bool {
    let is_on_self = caller.raw.receiver == callee.raw.receiver;
    match (callee.role, caller.call, &callee.method) {
        (Some(Role::Block), call, _) => {
            let is_yielding = caller.role.is_none() || call.is_some_and(|call| call.name_id == 0);
            let given = caller.scope.filter(|_| is_yielding).and_then(|scope| snapshot.given_block(scope));
            given.is_some_and(|given| is_the_block(given, callee.raw.code, |code| Some(resolver.code(code)?.outermost)))
        }
        // `super` calls a method of the same name in another class.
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
