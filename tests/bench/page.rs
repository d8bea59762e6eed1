//! How quickly the page answers on a large real profile, beside inferno's SVG of the same.

use std::collections::HashSet;
use std::fs::{self, File};
use std::process::Command;

use podspy_profile::{Format, Profile, View};
use podspy_tests::browser::Browser;

use crate::Part;
use crate::measure::{Report, median};
use crate::sampler::{Process, Sidecar};

pub const PARTS: &[Part] = &[("rails", rails)];
const STACKS: usize = 50_000;
const ROUNDS: usize = 7;
/// Below this, an answer feels immediate.
const IMMEDIATE_MILLISECONDS: f64 = 100.0;
/// The sample app is small. So each worker starts Rails afresh before it serves, from one of 32 scripts.
const WORKER: &str =
    "loop do Process.wait(fork do $stdout.reopen(File::NULL); eval(<<~RUBY, binding, \"script#{rand(32)}.rb\") end) end
    load 'shop.rb'
    300.times { Shop.call(Rack::MockRequest.env_for(%w[/health /missing /health.json].sample)) }; exit!\nRUBY\n";

fn rails(report: &mut Report) {
    let profile = large_profile();
    let folder = tempfile::tempdir().unwrap();
    let view = View { lines: true, title: "Rails, starting and serving".into(), ..View::default() };
    let [page, picture] = [Format::Html, Format::Svg].map(|format| {
        let path = folder.path().join("rails").with_extension(format.extension());
        format.write(&profile, &view, std::io::BufWriter::new(File::create(&path).unwrap())).unwrap();
        println!("{}: {:.1} MiB", format.name(), fs::metadata(&path).unwrap().len() as f64 / 1_048_576.0);
        format!("file://{}", path.display())
    });
    let browser = Browser::start();
    // Each action is timed up to the end of the next frame, so that drawing counts.
    let milliseconds = |action: &str| {
        let script = format!("(async () => {{ const began = performance.now(); {action};
            await new Promise((done) => requestAnimationFrame(() => setTimeout(done))); return performance.now() - began }})()");
        browser.evaluate(&script).as_f64().unwrap()
    };
    let there_and_back = |actions: [&str; 2]| {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| actions.map(milliseconds)).collect();
        median(rounds.iter().map(|it| it[0])).max(median(rounds.iter().map(|it| it[1])))
    };
    let opening = |url: &str| {
        median((0..ROUNDS).map(|_| {
            browser.open(url);
            milliseconds("")
                + browser.evaluate("performance.getEntriesByType('navigation')[0].duration").as_f64().unwrap()
        }))
    };

    let peer_opens = opening(&picture);
    let peer_searches = there_and_back(["search('require')", "reset_search()"]);
    let peer_zooms =
        there_and_back(["zoom(document.querySelector('#frames rect[width^=\"2.\"]').parentNode)", "unzoom()"]);
    let opens = opening(&page);
    browser.photograph("large");
    let typing = |text| format!("const box = document.querySelector('#search'); box.value = '{text}'; box.oninput()");
    let searches = there_and_back([&typing("require"), &typing("")]);
    let zooms = there_and_back([
        "document.querySelector('#flame').scrollTop = 400; const canvas = document.querySelector('canvas'); canvas.onclick({offsetX: 20, offsetY: 30})",
        "document.querySelector('#reset').click()",
    ]);
    for (what, own, peer) in
        [("opening", opens, peer_opens), ("a search", searches, peer_searches), ("a zoom", zooms, peer_zooms)]
    {
        println!("{what}: {own:.0} ms, and in the SVG {peer:.0} ms");
        report.at_most(&format!("{what}, ratio to the SVG"), own / peer, 1.0);
    }
    report.at_most("a search or a zoom, ms", searches.max(zooms), IMMEDIATE_MILLISECONDS);
    for switch in ["flip", "fold", "lines"] {
        let click = format!("document.querySelector('#{switch}').click()");
        report.at_most(
            &format!("switching {switch}, ms"),
            there_and_back([&click, &click]),
            5.0 * IMMEDIATE_MILLISECONDS,
        );
    }
    assert_eq!(browser.errors(), [""; 0]);
}

fn large_profile() -> Profile {
    let mut ruby = Command::new("/usr/bin/ruby");
    ruby.args(["-e", WORKER]).env("RAILS_ENV", "production").current_dir("tests/apps/rails");
    let _workers = [(); 2].map(|()| Process(ruby.spawn().unwrap()));
    let sidecar = Sidecar::start();
    let mut merged: Option<Profile> = None;
    for round in 1..=20 {
        let part = podspy_profile::read(sidecar.result(&sidecar.begin("duration=20s&rate=1000")), 1 << 30).unwrap();
        let all = merged.get_or_insert_with(|| part.empty_like());
        all.merge(&part, &[]);
        let stacks: HashSet<_> = all.samples().map(|sample| sample.stack).collect();
        let depth = stacks.iter().map(|&stack| all.walk(stack).count()).sum::<usize>() / stacks.len();
        println!("after {} s: {} distinct stacks, {depth} frames deep on average", 20 * round, stacks.len());
        if stacks.len() >= STACKS {
            return merged.unwrap();
        }
    }
    panic!("Rails did not give {STACKS} distinct stacks");
}
