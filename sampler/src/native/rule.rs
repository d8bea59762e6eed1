//! DWARF's rule for finding the caller's registers at one instruction.

use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Format, LittleEndian, Location, RegisterRule, UnwindExpression,
    UnwindTableRow, Value,
};

use super::eh_frame::Section;
use super::registers::{self, Registers, StackCopy, frame_pointer, stack_pointer};
use crate::os::platform::Architecture;

const MAX_EXPRESSION_BYTES: usize = 64;
const MAX_OPERATIONS: u32 = 256;

pub struct Rule {
    /// The canonical frame address (CFA) is the caller's stack pointer. Most other places count from it.
    cfa: Cfa,
    /// The registers that the function has changed or saved so far.
    saved: Box<[(u16, Saved)]>,
    /// The register that holds the return address.
    link: u16,
}

enum Cfa {
    Offset { register: u16, offset: i64 },
    Expression(Box<Expression>),
}

enum Saved {
    Nowhere,
    /// In memory, at this offset from the CFA.
    At(i64),
    /// The value is the CFA and this much.
    Offset(i64),
    InRegister(u16),
    AtExpression(Box<Expression>),
    Expression(Box<Expression>),
}

struct Expression(Vec<u8>);

impl Rule {
    pub fn new(section: &Section, row: &UnwindTableRow<usize>, link: u16) -> Option<Self> {
        let copy = |expression: &UnwindExpression<usize>| {
            let bytes = expression.get(section).ok()?.0.slice();
            (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| Box::new(Expression(bytes.to_vec())))
        };
        let cfa = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => Cfa::Offset { register: register.0, offset },
            CfaRule::Expression(expression) => Cfa::Expression(copy(expression)?),
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers().filter(|(register, _)| usize::from(register.0) < registers::COUNT) {
            let place = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Undefined => Saved::Nowhere,
                RegisterRule::Offset(offset) => Saved::At(*offset),
                RegisterRule::ValOffset(offset) => Saved::Offset(*offset),
                RegisterRule::Register(other) => Saved::InRegister(other.0),
                RegisterRule::Expression(expression) => Saved::AtExpression(copy(expression)?),
                RegisterRule::ValExpression(expression) => Saved::Expression(copy(expression)?),
                _ => return None,
            };
            saved.push((register.0, place));
        }
        Some(Self { cfa, saved: saved.into(), link })
    }

    /// The functions that begin a thread say that they have no return address.
    pub fn is_root(&self) -> bool {
        matches!(self.place_of(self.link), Some(Saved::Nowhere))
    }

    /// Whether the frame pointer points at the caller's, with the return address beside it.
    pub fn keeps_frame_pointer(&self, architecture: Architecture) -> bool {
        let fp = frame_pointer(architecture);
        let (&Cfa::Offset { register, offset }, Some(&Saved::At(saved_fp)), Some(&Saved::At(saved_link))) =
            (&self.cfa, self.place_of(fp), self.place_of(self.link))
        else {
            return false;
        };
        register == fp && offset.wrapping_add(saved_fp) == 0 && offset.wrapping_add(saved_link) == 8
    }

    pub fn caller(&self, frame: &Registers, stack: StackCopy) -> Option<Registers> {
        let cfa = self.cfa(frame, stack)?;
        let mut caller = frame.returned_to(0, cfa);
        // A function of arm64's that calls nothing leaves the return address where it came.
        let mut return_address = frame.get(self.link).filter(|_| frame.architecture == Architecture::Arm64);
        for (register, place) in &self.saved {
            let load = |address: u64| {
                // Compilers do not say when an epilogue has restored a register, but its place is then off the stack.
                let is_restored = (1..=128).contains(&stack.start.wrapping_sub(address)) && *register != self.link;
                if is_restored { frame.get(*register) } else { stack.word(address) }
            };
            let value = match place {
                Saved::Nowhere => None,
                Saved::At(offset) => load(cfa.wrapping_add_signed(*offset)),
                Saved::Offset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                Saved::InRegister(other) => frame.get(*other),
                Saved::AtExpression(expression) => expression.evaluate(Some(cfa), frame, stack).and_then(|address| {
                    // A function that realigns its stack finds its saved frame pointer by that very pointer. Once
                    // it is restored, it points into the caller's frame.
                    if address >= cfa && frame.get(*register) == Some(address) { Some(address) } else { load(address) }
                }),
                Saved::Expression(expression) => expression.evaluate(Some(cfa), frame, stack),
            };
            if *register == self.link {
                return_address = value;
            } else {
                caller.set(*register, value);
            }
        }
        caller.pc = return_address?;
        Some(caller)
    }

    fn cfa(&self, frame: &Registers, stack: StackCopy) -> Option<u64> {
        match &self.cfa {
            // On arm64, a step by the frame pointer loses the stack pointer. But it then points at its own saved value.
            Cfa::Offset { register, .. } if *register == stack_pointer(frame.architecture) && frame.sp().is_none() => {
                let Saved::At(offset) = self.place_of(frame_pointer(frame.architecture))? else { return None };
                Some(frame.fp()?.wrapping_sub(offset.cast_unsigned()))
            }
            Cfa::Offset { register, offset } => Some(frame.get(*register)?.wrapping_add_signed(*offset)),
            Cfa::Expression(expression) => expression.evaluate(None, frame, stack),
        }
    }

    fn place_of(&self, register: u16) -> Option<&Saved> {
        self.saved.iter().find(|(other, _)| *other == register).map(|(_, place)| place)
    }
}

impl Expression {
    /// Memory is read only from the copy of the stack, since the rest has changed since the sample.
    fn evaluate(&self, cfa: Option<u64>, frame: &Registers, stack: StackCopy) -> Option<u64> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = gimli::Expression(EndianSlice::new(&self.0, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(stack.word(address)? & u64::MAX >> (64 - 8 * size)))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(frame.get(register.0)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
