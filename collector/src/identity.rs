//! Which pod a token is of. Kubernetes alone says that.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::api::PostParams;
use kube::{Api, Client};
use podspy_api::archive::AUDIENCE;
use tokio::sync::Semaphore;

use crate::lock;

const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 4096;
/// Anyone who can connect can cause a review, and must not thereby flood the API server.
const MAX_REVIEWS: usize = 4;
const MAX_TOKEN_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

pub struct Identities {
    reviews: Api<TokenReview>,
    turns: Semaphore,
    known: Mutex<HashMap<String, (Pod, Instant)>>,
}

impl Identities {
    pub fn new(client: Client) -> Self {
        Self { reviews: Api::all(client), turns: Semaphore::new(MAX_REVIEWS), known: Mutex::default() }
    }

    /// Returns `None` for a token that is not valid, is for another audience, or is of no pod.
    pub async fn of(&self, token: &str) -> Result<Option<Pod>, kube::Error> {
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Ok(None);
        }
        if let Some((pod, _)) = lock(&self.known).get(token).filter(|(_, at)| at.elapsed() < REMEMBERED_FOR) {
            return Ok(Some(pod.clone()));
        }
        let _turn = self.turns.acquire().await;
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: Some(vec![AUDIENCE.to_owned()]) };
        let review =
            self.reviews.create(&PostParams::default(), &TokenReview { spec, ..TokenReview::default() }).await?;
        let pod = review.status.and_then(pod_of);
        let mut known = lock(&self.known);
        known.retain(|_, (_, at)| at.elapsed() < REMEMBERED_FOR);
        if let Some(pod) = &pod
            && known.len() < MAX_REMEMBERED
        {
            known.insert(token.to_owned(), (pod.clone(), Instant::now()));
        }
        Ok(pod)
    }
}

fn pod_of(status: TokenReviewStatus) -> Option<Pod> {
    let is_ours = status.authenticated == Some(true) && status.audiences?.iter().any(|audience| audience == AUDIENCE);
    let user = status.user.filter(|_| is_ours)?;
    let (namespace, _) = user.username.as_deref()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let extra = |key: &str| user.extra.as_ref()?.get(&format!("authentication.kubernetes.io/{key}"))?.first().cloned();
    Some(Pod { namespace: namespace.to_owned(), name: extra("pod-name")?, uid: extra("pod-uid")? })
}
