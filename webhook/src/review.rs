//! AdmissionReview, as far as the webhook uses it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use podspy_inject::Patch;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

/// This is room for a reply without its patch and its warnings.
const ENVELOPE_BYTES: usize = 256;
const REPLY_START: &str = r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"#;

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

impl Answer {
    /// Writes the reply piece by piece, so that the patch is encoded in place and not searched for what to escape.
    pub fn encode(self, uid: &str) -> serde_json::Result<String> {
        let patch = if self.patch.is_empty() { Vec::new() } else { self.patch.into_json() };
        let mut reply = String::with_capacity(ENVELOPE_BYTES + patch.len() * 4 / 3);
        reply += REPLY_START;
        reply.extend([r#""uid":"#, &serde_json::to_string(uid)?]);
        if !patch.is_empty() {
            reply += r#","patchType":"JSONPatch","patch":""#;
            BASE64_STANDARD.encode_string(patch, &mut reply);
            reply.push('"');
        }
        if !self.warnings.is_empty() {
            let warnings: Vec<_> = self.warnings.iter().map(|warning| format!("podspy: {warning}")).collect();
            reply.extend([r#","warnings":"#, &serde_json::to_string(&warnings)?]);
        }
        match self.refusal {
            Some(message) => {
                let status = json!({"code": 400, "message": message}).to_string();
                reply.extend([r#","allowed":false,"status":"#, &status]);
            }
            None => reply += r#","allowed":true"#,
        }
        Ok(reply + "}}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_reply_is_json_whatever_its_texts_hold() {
        let text = "a \"quote\" and a \\";
        let answer = Answer { warnings: vec![text.into()], refusal: Some(text.into()), ..Answer::default() };
        let reply: Value = serde_json::from_str(&answer.encode(text).unwrap()).unwrap();
        let (warning, status) = (format!("podspy: {text}"), json!({"code": 400, "message": text}));
        assert_eq!(reply["response"], json!({"uid": text, "allowed": false, "warnings": [warning], "status": status}));
    }
}
