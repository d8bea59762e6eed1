//! Finds the calls in a piece of bytecode, and where on the stack of values each has its callee.
//!
//! A running frame keeps its stack pointer in a register. But the compiler sees to it that the stack has one depth at an
//! instruction, however that is reached, so the depth follows from the bytecode.

use super::opcodes::{Opcode, Opcodes, Role, Way};

const MAX_DEPTH: usize = 1 << 12;
/// In a `finally` block of 3.8, the compiler counts this many values that are mostly not there.
const FINALLY_VALUES: usize = 6;

/// An instruction that calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The instruction's offset in bytes.
    pub offset: u32,
    /// The callee's index on the stack. Before 3.13 that place may hold a null, and the callee is then the next value.
    pub slot: u32,
    pub origin: Origin,
}

/// Where the code got its callee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A global or an attribute, with the name at this index in `co_names`.
    Name(u32),
    Local(u32),
    /// The `__enter__` of a `with`.
    Special,
}

#[derive(Clone, Copy)]
struct Instruction<'a> {
    opcode: &'a Opcode,
    argument: u32,
    /// The depth of the stack before it.
    depth: usize,
}

/// Returns the calls whose callee has an origin, in rising order, or `None` if the depths do not add up.
pub fn find(opcodes: &Opcodes, bytecode: &[u8], exception_table: &[u8]) -> Option<Vec<Site>> {
    let mut origins = Vec::new();
    let mut sites = Vec::new();
    let mut may_be_in_finally = false;
    for (index, instruction) in reachable(opcodes, bytecode, exception_table)?.into_iter().enumerate() {
        let Some(Instruction { opcode, argument, depth }) = instruction else { continue };
        let after = add(depth, opcode.effect(argument))?;
        origins.resize(origins.len().max(after + 1), None);
        let (first_written, origin) = match opcode.role {
            Role::LoadName { shift, pops } => (depth.checked_sub(pops)?, Some(Origin::Name(argument >> shift))),
            Role::LoadLocal => (depth, Some(Origin::Local(argument))),
            Role::LoadSecondLocal => (after.checked_sub(1)?, Some(Origin::Local(argument & 0xf))),
            Role::LoadSpecial => (depth.checked_sub(1)?, Some(Origin::Special)),
            Role::Call(below_top) => {
                let slot = after.checked_sub(below_top)?;
                // These two releases push a null first, unless they call a method, which fills both places.
                let origin = origins[slot + usize::from(matches!(opcodes.minor, 11 | 12))];
                let origin = origin.filter(|_| !may_be_in_finally || slot < FINALLY_VALUES);
                sites.extend(origin.map(|origin| Site { offset: 2 * index as u32, slot: slot as u32, origin }));
                // The `PRECALL` of 3.11 leaves its callee to the `CALL` after it.
                (if below_top == 1 { slot } else { after }, None)
            }
            Role::Finally => {
                may_be_in_finally = true;
                (depth, None)
            }
            Role::Extend | Role::Other => (depth, None),
        };
        origins[first_written.min(after)..after].fill(origin);
    }
    Some(sites)
}

/// Follows every path through the code. Returns the instruction at each unit of two bytes that a path reaches.
fn reachable<'a>(opcodes: &'a Opcodes, bytecode: &[u8], exceptions: &[u8]) -> Option<Vec<Option<Instruction<'a>>>> {
    let units = bytecode.as_chunks::<2>().0;
    let mut instructions = vec![None::<Instruction<'a>>; units.len()];
    let mut paths = handlers(exceptions)?;
    paths.push((0, 0));
    while let Some((mut index, mut depth)) = paths.pop() {
        let mut upper_bytes = 0;
        loop {
            if let Some(seen) = instructions.get(index)? {
                if seen.depth != depth {
                    return None;
                }
                break;
            }
            let [number, lowest_byte] = units[index];
            let opcode = opcodes.get(number)?;
            let argument = upper_bytes | u32::from(lowest_byte);
            upper_bytes = if opcode.role == Role::Extend { argument << 8 } else { 0 };
            instructions[index] = Some(Instruction { opcode, argument, depth });
            index += 1 + opcode.caches;
            if let Some((way, effect)) = opcode.jump {
                let distance = if opcodes.minor < 10 { argument / 2 } else { argument } as usize;
                let target = match way {
                    Way::To => distance,
                    Way::Forward => index + distance,
                    Way::Back => index.checked_sub(distance)?,
                };
                paths.push((target, add(depth, effect)?));
            }
            if opcode.is_end {
                break;
            }
            depth = add(depth, opcode.effect(argument))?;
        }
    }
    Some(instructions)
}

/// Where each handler begins, and the depth there. Since 3.11 only this table leads to them.
fn handlers(table: &[u8]) -> Option<Vec<(usize, usize)>> {
    // Each byte holds six bits of a number, and a seventh that says whether more follow.
    let numbers = table.split_inclusive(|byte| byte & 0x40 == 0);
    let numbers = numbers.map(|bytes| bytes.iter().fold(0u32, |value, byte| value << 6 | u32::from(byte & 0x3f)));
    let numbers: Vec<_> = numbers.collect();
    // A handler gets the exception, and also the offset at which it was raised if the lowest bit is set.
    let handler =
        |&[_, _, target, depth]: &[u32; 4]| Some((target as usize, add(1, i64::from((depth >> 1) + (depth & 1)))?));
    numbers.as_chunks().0.iter().map(handler).collect()
}

fn add(depth: usize, effect: i64) -> Option<usize> {
    usize::try_from(depth as i64 + effect).ok().filter(|&depth| depth <= MAX_DEPTH)
}
