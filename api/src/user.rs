//! `podspy/user`: the user that the app's image runs as, which a pod's spec does not show.

use std::fmt;
use std::str::FromStr;

use crate::Problem;
use crate::text::{quote, tidy};

/// The highest UID or GID that Kubernetes accepts.
const MAX_ID: u32 = i32::MAX.cast_unsigned();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl FromStr for User {
    type Err = Problem;

    /// Reads `UID:GID`. A UID alone stands for the GID too.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = tidy(text);
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        let id = |text| tidy(text).parse().ok().filter(|&id: &u32| id <= MAX_ID);
        match (id(uid), id(gid)) {
            (Some(0), Some(_)) => Err(Problem::bad_setting(
                "the sidecar does not take root's UID, 0. Run the app as another user, and name that one.",
            )),
            (Some(uid), Some(gid)) => Ok(Self { uid, gid }),
            _ => Err(Problem::bad_setting(format!(
                "{} is not a UID and a GID. Write the numbers that `id` prints in the app's container, as 1000:1000.",
                quote(text)
            ))),
        }
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_reads_the_same_however_it_is_typed() {
        for text in ["1000:0", " 1000 : 0\n", "\"1000:0\""] {
            assert_eq!(text.parse(), Ok(User { uid: 1000, gid: 0 }), "{text}");
        }
        assert_eq!("33".parse(), Ok(User { uid: 33, gid: 33 }));
    }

    #[test]
    fn a_user_that_would_get_the_pod_rejected_is_refused() {
        let message = |text: &str| text.parse::<User>().unwrap_err().message;
        assert!(message("0:1000").contains("root"));
        for text in ["", "rails:rails", "1000:", "-1:1", "1:2:3", "2147483648:1", "1:2147483648"] {
            assert!(message(text).contains("as 1000:1000"), "{text}");
        }
    }
}
