//! Turns the linker's name of a function into one that fits in a flame graph.
//!
//! Parameters, generic arguments, hashes and the compiler's suffixes are left out, so all copies of a function are one.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

/// A short symbol can stand for an enormous name, so demangling ends here.
const MAX_DEMANGLED_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 256;
const MAX_NESTING: u32 = 96;

pub fn readable(symbol: &str) -> String {
    // A version follows `@`.
    let symbol = symbol.split('@').next().unwrap_or_default();
    let mut name = match rust(symbol).or_else(|| cpp(without_suffix(symbol))) {
        Some(name) => without_generics(&name),
        None => without_suffix(symbol).to_owned(),
    };
    if name.len() > MAX_NAME_BYTES {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name.push('…');
    }
    name
}

/// Compilers add such suffixes as `.cold` and `.isra.0` to the parts and copies of a function.
fn without_suffix(symbol: &str) -> &str {
    const SUFFIXES: [&str; 8] =
        [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias", ".__uniq."];
    let end = SUFFIXES.iter().filter_map(|suffix| symbol.find(suffix)).min();
    &symbol[..end.unwrap_or(symbol.len())]
}

fn rust(symbol: &str) -> Option<String> {
    // Rust's older scheme is a part of C++'s, with a hash as the last name.
    let has_hash = symbol.rfind("17h").is_some_and(|at| symbol.as_bytes().get(at + 19) == Some(&b'E'));
    if !symbol.starts_with("_R") && !has_hash {
        return None;
    }
    let mut name = Bounded::default();
    write!(name, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(without_suffix(&name.0).to_owned())
}

fn cpp(symbol: &str) -> Option<String> {
    // The parser would also take a C function such as `f` for the name of a type.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsed = cpp_demangle::Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_NESTING));
    let options = DemangleOptions::new().no_params().no_return_type().recursion_limit(MAX_NESTING);
    let mut name = Bounded::default();
    parsed.ok()?.structured_demangle(&mut name, &options).ok()?;
    Some(name.0.replace("[abi:cxx11]", ""))
}

/// Drops the `<…>` that follow a name. Those of `<T as Trait>::method`, `<impl T>` and `operator<<` stay.
fn without_generics(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0_usize;
    for (at, character) in name.char_indices() {
        let before = &name[..at];
        let is_operator = || before.trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        match character {
            '<' | '>' if is_operator() && depth > 0 => {}
            '<' if depth > 0 => depth += 1,
            '>' if depth > 0 && !before.ends_with('-') => depth -= 1,
            _ if depth > 0 => {}
            '<' if !is_operator() && opens_arguments(before, &name[at..]) => {
                depth = 1;
                short.truncate(short.trim_end_matches([':', ' ']).len());
            }
            _ => short.push(character),
        }
    }
    short
}

fn opens_arguments(before: &str, rest: &str) -> bool {
    let follows_name = before.ends_with(|last: char| last.is_alphanumeric() || "_])".contains(last));
    let follows_operator = before.strip_suffix(' ').is_some_and(|it| it.ends_with(['<', '>']));
    follows_name || follows_operator || (before.ends_with("::") && !rest.starts_with("<impl "))
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_all_that_tells_copies_of_a_function_apart() {
        for (symbol, name) in [
            ("f", "f"),
            ("inflate_fast.constprop.0.cold", "inflate_fast"),
            ("memcpy@GLIBC_2.2.5", "memcpy"),
            ("_ZN4shop4Cart5totalEi.cold", "shop::Cart::total"),
            ("_ZNSt6vectorIiSaIiEE9push_backERKi", "std::vector::push_back"),
            ("_ZN4shop4nameB5cxx11Ev", "shop::name"),
            ("_ZNK4shop4CartltERKS0_", "shop::Cart::operator<"),
            ("_ZNK4shop3PtrIiEptEv", "shop::Ptr::operator->"),
            ("_ZN4shoplsIiEEvRNS_4CartET_", "shop::operator<<"),
            ("_ZN4shop4cart5total17h0123456789abcdefE.llvm.123", "shop::cart::total"),
            ("_ZN5alloc3vec16Vec$LT$T$C$A$GT$4push17h0123456789abcdefE", "alloc::vec::Vec::push"),
            (
                "_ZN70_$LT$alloc..vec..Vec$LT$T$C$A$GT$$u20$as$u20$core..ops..drop..Drop$GT$4drop17h0123456789abcdefE",
                "<alloc::vec::Vec as core::ops::drop::Drop>::drop",
            ),
            ("_RINvNtC3std3mem8align_ofjE", "std::mem::align_of"),
            ("_RNCNvCs1234_4shop4main0", "shop::main::{closure#0}"),
        ] {
            assert_eq!(readable(symbol), name);
        }
    }

    #[test]
    fn a_symbol_that_doubles_at_each_step_is_left_as_it_is() {
        let mut symbol = "_Z1fI1AIiiE".to_owned();
        for step in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars() {
            symbol += &format!("S0_IS{step}_S{step}_E");
        }
        symbol += "Evv";
        assert!(readable(&symbol).starts_with("_Z1fI1A") && readable(&symbol).len() < 2 * MAX_NAME_BYTES);
    }
}
