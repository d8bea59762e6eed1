//! The manual's table of runtimes says what the table of engines says.

use podspy_api::{Kind, Mode, Runtime};

const SUPPORT_PAGE: &str = include_str!("../../docs/support.md");
const HEADER: &str = "| Runtime | Mode | Kinds | Kinds in history |";

fn documented_rows() -> Vec<&'static str> {
    let (_, table) = SUPPORT_PAGE.split_once(HEADER).expect("docs/support.md has the table of runtimes");
    // The first line is the rule under the header.
    table.trim_start().lines().skip(1).take_while(|line| line.starts_with('|')).collect()
}

fn expected_row(runtime: Runtime) -> String {
    let mut modes = Vec::new();
    for engine in runtime.engines() {
        let mode = match engine.abilities().mode {
            Mode::Sampled | Mode::Dumped => "sampled",
            Mode::Asked => "asked",
            Mode::Attached => "attached",
        };
        if !modes.contains(&mode) {
            modes.push(mode);
        }
    }
    let kinds = runtime.kinds();
    let mut in_history = kinds.clone();
    in_history.retain(|kind| runtime.engines().iter().any(|engine| engine.abilities().in_history.contains(kind)));
    format!("| {} | {} | {} | {} |", runtime.title(), modes.join(" or "), cell(&kinds), cell(&in_history))
}

fn cell(kinds: &[Kind]) -> String {
    if kinds.is_empty() {
        return "None".to_owned();
    }
    let names: Vec<_> = kinds.iter().map(|kind| format!("`{kind}`")).collect();
    names.join(", ")
}

#[test]
fn the_support_page_lists_every_runtime_with_its_mode_and_kinds() {
    let expected = Runtime::ALL.map(expected_row);
    assert_eq!(documented_rows(), expected, "the rows in docs/support.md should be:\n{}\n", expected.join("\n"));
}
