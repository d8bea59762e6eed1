//! The flags of `capture`, and the settings that they give.

use podspy_api::runtime::titles_where;
use podspy_api::text::enumerate;
use podspy_api::{Engine, Kind, Problem, Runtime, Settings};

use crate::reach;
use crate::result::show;
use crate::target::{self, Target};

#[derive(clap::Args)]
#[group(id = "capture")]
pub struct Options {
    #[command(flatten)]
    pub(super) target: target::Options,
    /// How long to sample: 30, 30s or 1m30s [default: 30s, and none for a snapshot. Given one, heap and retained show the change]
    #[arg(short, long, alias = "seconds")]
    duration: Option<String>,
    /// Take this much of the past, from a pod that keeps history
    #[arg(long, value_name = "DURATION")]
    last: Option<String>,
    /// With --last, how long ago the span ends: --last 5m --until 2m [default: now]
    #[arg(long, value_name = "DURATION")]
    until: Option<String>,
    #[arg(short, long, help = kind_help())]
    kind: Option<String>,
    #[arg(long, help = rate_help())]
    rate: Option<String>,
    /// Only this container
    #[arg(short, long)]
    container: Option<String>,
    /// Only this process
    #[arg(long)]
    pid: Option<String>,
    /// Go's text dump: 1 or 2
    #[arg(long, value_name = "LEVEL")]
    debug: Option<String>,
    /// Have Go collect garbage before a heap profile
    #[arg(long)]
    gc: bool,
    #[arg(long, help = engine_help())]
    engine: Option<String>,
    /// How many pods to capture at a time
    #[arg(long, value_name = "PODS", default_value_t = super::DEFAULT_CONCURRENCY, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(super) concurrency: u16,
    #[command(flatten)]
    pub(super) show: show::Options,
    #[command(flatten)]
    pub(super) reach: reach::Options,
}

impl Options {
    pub(super) fn settings(&self, target: &Target) -> Result<Settings, Problem> {
        let flags = [
            ("duration", &self.duration),
            ("last", &self.last),
            ("until", &self.until),
            ("kind", &self.kind),
            ("rate", &self.rate),
            ("container", &self.container),
            ("pid", &self.pid),
            ("debug", &self.debug),
            ("engine", &self.engine),
        ];
        let mut pairs: Vec<_> =
            flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?))).collect();
        if self.gc {
            pairs.push(("gc".to_owned(), "true".to_owned()));
        }
        pairs.extend(self.reach.attach_setting().map(|(key, value)| (key.to_owned(), value.to_owned())));
        // A URL that was copied from a browser or a script keeps its meaning.
        if let Target::Url(url) = target {
            let (_, name) = target::split_pprof_path(url);
            if !name.is_empty() {
                pairs.push(("kind".to_owned(), name.replace("profile", "cpu")));
            }
            pairs.extend(form_urlencoded::parse(url.query().unwrap_or_default().as_bytes()).into_owned());
        }
        let settings = Settings::from_pairs(pairs)?;
        self.reach.require_suitable(target, &settings)?;
        Ok(settings)
    }
}

/// Lists the kinds, grouped by the runtimes that have them.
fn kind_help() -> String {
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    for kind in Kind::ALL {
        let is_for_all = Runtime::ALL.into_iter().all(|runtime| kind.suits(runtime));
        let heading =
            if is_for_all { String::new() } else { titles_where("and", |runtime| kind.suits(runtime)) + ": " };
        match groups.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, kinds)) => kinds.push(kind.name()),
            None => groups.push((heading, vec![kind.name()])),
        }
    }
    let groups: Vec<_> = groups.into_iter().map(|(heading, kinds)| heading + &kinds.join(", ")).collect();
    groups.join(". ")
}

fn rate_help() -> String {
    let runtimes = titles_where("and", |runtime| runtime.engines().iter().any(|engine| engine.abilities().takes_rate));
    format!("Samples a second, for {runtimes} [default: {}]", Settings::default().rate())
}

fn engine_help() -> String {
    let selectable: Vec<_> = Engine::selectable().into_iter().filter(|engine| engine.successor().is_none()).collect();
    let has_choice = |runtime: Runtime| runtime.engines().iter().any(|engine| selectable.contains(engine));
    let runtimes = titles_where("or", |runtime| has_choice(runtime) && !runtime.is_attached());
    format!("What reads {runtimes}: {}", enumerate(&selectable, "or"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_lists_each_kind_once_under_the_runtimes_that_have_it() {
        let help = kind_help();
        for kind in Kind::ALL {
            let has_kind = |group: &&str| group.split([' ', ',']).any(|word| word == kind.name());
            let [group] = help.split(". ").filter(has_kind).collect::<Vec<_>>()[..] else { panic!("{kind} in {help}") };
            for runtime in Runtime::ALL {
                let is_listed = !group.contains(':') || group.contains(runtime.title());
                assert_eq!(is_listed, kind.suits(runtime), "{kind} for {runtime} in {help}");
            }
        }
    }
}
