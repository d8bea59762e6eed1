//! AdmissionReview, as far as the webhook uses it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use podspy_inject::Patch;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A reply without its patch and its warnings.
const ENVELOPE_BYTES: usize = 256;

#[derive(Deserialize)]
pub struct Review<'a> {
    #[serde(borrow)]
    pub request: Request<'a>,
}

/// The pods stay unparsed until the namespace is known, so that reviews which wait hold little memory.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Request<'a> {
    pub uid: String,
    pub operation: String,
    pub namespace: String,
    pub name: String,
    pub kind: Kind,
    pub sub_resource: Option<String>,
    pub user_info: User,
    pub dry_run: Option<bool>,
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
    pub old_object: Option<OldPod>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Kind {
    pub kind: String,
}

#[derive(Default, Deserialize)]
pub struct User {
    pub username: Option<String>,
}

#[derive(Deserialize)]
pub struct OldPod {
    pub metadata: Option<OldMetadata>,
}

#[derive(Deserialize)]
pub struct OldMetadata {
    pub annotations: Option<BTreeMap<String, String>>,
}

/// The default admits the object as it came.
#[derive(Default)]
pub struct Answer {
    pub patch: Patch,
    pub warnings: Vec<String>,
    pub refusal: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    message: String,
}

impl Answer {
    pub fn encode(self, uid: &str) -> serde_json::Result<Vec<u8>> {
        let patch = (!self.patch.is_empty()).then(|| self.patch.into_json());
        let response = Response {
            uid,
            allowed: self.refusal.is_none(),
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch: patch.map(|patch| BASE64_STANDARD.encode(patch)),
            warnings: self.warnings.iter().map(|warning| format!("podspy: {warning}")).collect(),
            status: self.refusal.map(|message| Status { code: 400, message }),
        };
        let mut reply = Vec::with_capacity(ENVELOPE_BYTES + response.patch.as_ref().map_or(0, String::len));
        serde_json::to_writer(
            &mut reply,
            &Reply { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response },
        )?;
        Ok(reply)
    }
}
