//! The flame graph's colours, its heading, and its folding of middleware.

use podspy_profile::{Format, View, read};

/// Draws folded stacks. A frame is the app's own if it is `name (app.rb)`, and a library's if it has no file.
fn draw(folded: &str, view: &View) -> String {
    let mut out = Vec::new();
    Format::Svg.write(&read(folded.into(), 1 << 20).unwrap(), view, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// What stands between the first `before` that follows `landmark`, and the next `after`.
fn between<'a>(svg: &'a str, landmark: &str, before: &str, after: char) -> &'a str {
    let (_, rest) = svg.split_once(landmark).unwrap_or_else(|| panic!("no {landmark} in {svg}"));
    rest.split_once(before).unwrap().1.split(after).next().unwrap()
}

fn layers(name: &str) -> String {
    Vec::from_iter((0..40).map(|layer| format!("{name}{layer}"))).join(";")
}

#[test]
fn the_apps_code_is_warm_a_librarys_is_cool_and_a_marker_is_grey() {
    let svg = draw("serve;checkout (app.rb);Array#map 5\n[GC] 5\n", &View::default());
    let warmth = |title| {
        let channels: Vec<i32> = between(&svg, title, "rgb(", ')').split(',').map(|it| it.parse().unwrap()).collect();
        channels[0] - channels[2]
    };
    assert!(warmth("<title>checkout") > 100 && warmth("<title>serve") < 0 && warmth("<title>Array#map") < 0);
    assert_eq!([warmth("<title>[GC]"), warmth("<title>all")], [0, 0]);
}

#[test]
fn findings_and_then_notes_stand_above_the_frames_as_text() {
    let view = View {
        title: "<svg id=\"frames\" height=\"1\">".into(),
        findings: vec!["It is <b>throttled</b> & slow.".into()],
        notes: vec![format!("Note: {}thin.", "very ".repeat(50))],
        ..View::default()
    };
    let svg = draw("main 1\n", &view);
    let height_of = |text| svg[..svg.find(text).unwrap()].rsplit_once(" y=\"").unwrap().1.split('"').next().unwrap();
    let lines = ["It is &lt;b&gt;throttled&lt;/b&gt; &amp; slow.", "Note: very", "thin."].map(height_of);
    let [finding, note, rest_of_note] = lines.map(|y| y.parse::<u32>().unwrap());
    let number = |landmark, before| between(&svg, landmark, before, '"').parse::<u32>().unwrap();
    let frame = number("<svg id=\"frames\"", " y=\"") + number("<title>main", " y=\"");
    assert!(finding < note && note < rest_of_note && rest_of_note < frame, "{svg}");
    let height = number("<svg version", " height=\"");
    assert!(frame + 32 < height && svg.contains(&format!("viewBox=\"0 0 1200 {height}\"")), "{svg}");
}

#[test]
fn middleware_is_folded_and_the_libraries_that_the_app_calls_are_not() {
    let (rack, query) = (layers("rack"), layers("query"));
    let svg = draw(&format!("{rack};checkout (app.rb);{query} 90\n{rack};log 10\n"), &View::default());
    for title in ["rack0 (100 ", "[library calls] (100 ", "rack39 (100 ", "log (10 ", "query20 (90 "] {
        assert!(svg.contains(&format!("<title>{title}")), "{title}");
    }
    assert!(!svg.contains("rack20") && svg.contains("[library calls] stands for"));

    // A framework that takes the time by itself is what the reader needs to see.
    let svg = draw(&format!("{rack};checkout (app.rb) 1\n{rack} 99\n"), &View::default());
    assert!(svg.contains("<title>rack20 (100 ") && !svg.contains("[library calls]"));
}
