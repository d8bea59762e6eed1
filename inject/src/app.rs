//! Which of a pod's containers are the app, and which of those is the main one.

use podspy_api::ignore::Ignore;
use podspy_api::{keys, layout};
use serde_json::Value;

use crate::pod::{DEFAULT_CONTAINER, Pod, name_of, variables};
use crate::{Config, Namespace};

/// These proxies are injected in front of the pod's own containers, so their being first means nothing.
const PUT_FIRST: [&str; 3] = ["linkerd-proxy", "kuma-sidecar", "consul-dataplane"];

/// The app's containers, apart from the proxies and agents beside them.
pub struct App<'a> {
    pub(crate) pod: Pod<'a>,
    chart: Ignore,
    /// The namespace's list, which holds unless the pod has its own.
    inherited: Option<Ignore>,
    own: Option<Ignore>,
    /// The main container, if the lists would leave the pod without one. So it is in a gateway.
    exempt: Option<&'a str>,
    ignore: Ignore,
}

impl<'a> App<'a> {
    /// A pod that has the sidecar keeps the lists that its namespace and the chart had when it was created.
    pub fn of(pod: &'a Value, namespace: &Namespace, config: &Config) -> Self {
        Self::read(Pod::new(pod), namespace, config)
    }

    pub(crate) fn read(pod: Pod<'a>, namespace: &Namespace, config: &Config) -> Self {
        let parse = |text: &str| text.parse::<Ignore>().ok();
        let (chart, inherited) = match pod.injected() {
            Some(sidecar) => {
                let list = |wanted| parse(variables(sidecar.container).find(|&(name, _)| name == wanted)?.1);
                (list(layout::ENV_AGENTS).unwrap_or_default(), list(layout::ENV_IGNORE))
            }
            None => {
                let annotated = namespace.options.iter().find(|(key, _)| key == keys::IGNORE);
                (config.ignore.clone(), annotated.and_then(|(_, value)| parse(value)))
            }
        };
        let own = pod.annotation(keys::IGNORE).and_then(parse);
        let with_app = |app| Ignore::of_pod(chart.clone(), own.clone().or_else(|| inherited.clone()), app);
        let listed = with_app(None);
        let has_app = ordinary(pod).any(|container| !listed.ignores(name_of(container)));
        let exempt = if has_app { None } else { likeliest_app(pod).map(name_of) };
        Self { pod, ignore: with_app(exempt), chart, inherited, own, exempt }
    }

    pub fn ignores(&self, container: &str) -> bool {
        self.ignore.ignores(container)
    }

    /// The container that kubectl would pick if the pod had only the app's.
    pub fn main_container(&self) -> &'a str {
        name_of(self.main())
    }

    pub(crate) fn main(&self) -> &'a Value {
        let named = self.pod.annotation(DEFAULT_CONTAINER);
        let found = self.containers().find(|container| Some(name_of(container)) == named);
        found.or_else(|| self.containers().next()).unwrap_or(&Value::Null)
    }

    /// The app's ordinary containers.
    pub(crate) fn containers(&self) -> impl Iterator<Item = &'a Value> {
        ordinary(self.pod).filter(|container| !self.ignores(name_of(container)))
    }

    /// The variables for the injected sidecar. It reads the pod's own list itself, as that may change.
    pub(crate) fn sidecar_variables(&self) -> [(&'static str, Option<String>); 3] {
        self.variables(self.inherited.as_ref(), self.exempt)
    }

    /// The variables for an ephemeral sidecar, which cannot read annotations. Its target is always the app to it.
    pub(crate) fn ephemeral_variables(&self, target: &str) -> [(&'static str, Option<String>); 3] {
        self.variables(self.own.as_ref().or(self.inherited.as_ref()), Some(target))
    }

    fn variables(&self, annotated: Option<&Ignore>, app: Option<&str>) -> [(&'static str, Option<String>); 3] {
        let text = |list: &Ignore| (!list.is_empty()).then(|| list.to_string());
        [
            (layout::ENV_AGENTS, text(&self.chart)),
            (layout::ENV_IGNORE, annotated.and_then(text)),
            (layout::ENV_APP, app.map(str::to_owned)),
        ]
    }
}

/// Returns the name of the app's main container, as far as the pod alone tells. [`App`] also knows the namespace.
pub fn main_container(pod: &Value) -> &str {
    App::of(pod, &Namespace::default(), &Config::default()).main_container()
}

/// The containers that are not init containers, without a classic sidecar.
fn ordinary(pod: Pod<'_>) -> impl Iterator<Item = &Value> {
    let sidecar = pod.injected().map(|injected| injected.container);
    pod.list("containers").iter().filter(move |&container| sidecar.is_none_or(|ours| !std::ptr::eq(ours, container)))
}

/// The container that a pod of nothing but proxies and agents was made for.
fn likeliest_app(pod: Pod<'_>) -> Option<&Value> {
    let rank = |container: &&Value| {
        let name = name_of(container);
        (pod.annotation(DEFAULT_CONTAINER) != Some(name), PUT_FIRST.iter().any(|proxy| name.starts_with(proxy)))
    };
    ordinary(pod).min_by_key(rank)
}
