//! What each opcode does to a frame's stack of values.
//!
//! A line of `opcodes.txt` has a release, the words for one behaviour, and the opcodes that have it. The specialised and
//! instrumented forms of an instruction stand beside the plain one.

const TABLE: &str = include_str!("opcodes.txt");

pub struct Opcodes {
    pub minor: u8,
    by_number: [Option<Opcode>; 256],
}

#[derive(Clone, Copy, Default)]
pub struct Opcode {
    /// The depth of the stack changes by this much, and by `term`.
    effect: i64,
    term: Term,
    /// So many units of two bytes follow the instruction, and are no instructions.
    pub caches: usize,
    /// Where it may jump, and how the depth changes if it does.
    pub jump: Option<(Way, i64)>,
    /// Whether it never goes on to the next instruction.
    pub is_end: bool,
    pub role: Role,
}

/// The part of an effect that depends on the instruction's argument.
#[derive(Clone, Copy, Default)]
enum Term {
    #[default]
    None,
    Times(i64),
    /// The factor counts once for each bit that the argument shares with the mask.
    Bits {
        mask: u32,
        factor: i64,
    },
    /// The sum of the argument's lowest byte and the rest.
    Bytes,
}

#[derive(Clone, Copy)]
pub enum Way {
    To,
    Forward,
    Back,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Other,
    /// It holds the upper bytes of the next instruction's argument.
    Extend,
    /// It calls what lay this far below the top of the stack that it leaves.
    Call(usize),
    /// It replaces `pops` values with a global or an attribute. The argument, shifted, is the index of the name.
    LoadName {
        shift: u32,
        pops: usize,
    },
    LoadLocal,
    /// The last value that it loads is the local in the argument's lowest four bits.
    LoadSecondLocal,
    /// It loads a method of a context manager.
    LoadSpecial,
    /// It enters a `finally` block of 3.8 without an exception.
    Finally,
}

impl Opcodes {
    /// A release that the table lacks has no opcodes.
    pub fn of(minor: u8) -> Self {
        let mut by_number = [None; 256];
        for (words, numbers) in lines_of(minor).filter_map(|line| line.split_once('|')) {
            let opcode = Opcode::parse(words);
            for number in numbers.split_whitespace().filter_map(|number| number.parse::<u8>().ok()) {
                by_number[usize::from(number)] = opcode;
            }
        }
        Self { minor, by_number }
    }

    pub fn get(&self, number: u8) -> Option<&Opcode> {
        self.by_number[usize::from(number)].as_ref()
    }
}

pub fn lines_of(minor: u8) -> impl Iterator<Item = &'static str> {
    let release = format!("3.{minor} ");
    TABLE.lines().filter(move |line| line.starts_with(&release))
}

impl Opcode {
    fn parse(words: &str) -> Option<Self> {
        let mut opcode = Self::default();
        for word in words.split_whitespace().skip(1) {
            let mut parts = word.split(['=', ':']);
            let key = parts.next()?;
            let mut number = || parts.next()?.parse::<i64>().ok();
            match key {
                "effect" => opcode.effect = number()?,
                "times" => opcode.term = Term::Times(number()?),
                "bits" => opcode.term = Term::Bits { mask: number()? as u32, factor: number()? },
                "bytes" => opcode.term = Term::Bytes,
                "caches" => opcode.caches = number()? as usize,
                "to" => opcode.jump = Some((Way::To, number()?)),
                "forward" => opcode.jump = Some((Way::Forward, number()?)),
                "back" => opcode.jump = Some((Way::Back, number()?)),
                "end" => opcode.is_end = true,
                "extend" => opcode.role = Role::Extend,
                "call" => opcode.role = Role::Call(number()? as usize),
                "name" => opcode.role = Role::LoadName { shift: number()? as u32, pops: number()? as usize },
                "local" => opcode.role = Role::LoadLocal,
                "second_local" => opcode.role = Role::LoadSecondLocal,
                "special" => opcode.role = Role::LoadSpecial,
                "finally" => opcode.role = Role::Finally,
                _ => return None,
            }
        }
        Some(opcode)
    }

    /// How the depth of the stack changes unless the instruction jumps.
    pub fn effect(&self, argument: u32) -> i64 {
        self.effect
            + match self.term {
                Term::None => 0,
                Term::Times(factor) => factor * i64::from(argument),
                Term::Bits { mask, factor } => factor * i64::from((argument & mask).count_ones()),
                Term::Bytes => i64::from(argument & 0xff) + i64::from(argument >> 8),
            }
    }
}
