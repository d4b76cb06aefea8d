//! The requests and answers about accounts, and the rules for their names and secrets.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// Wiped from memory when it is dropped.
pub type Secret = Zeroizing<String>;

pub const MIN_PASSWORD: usize = 8;
/// Whoever copies the disk can guess at the phrase with no limit but Argon2's cost.
pub const MIN_PHRASE: usize = 12;

/// An account's name, in lower case. It is safe as the name of a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = name.trim().to_ascii_lowercase();
        let is_valid = name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        is_valid.then_some(Self(name)).ok_or("an account's name is up to 64 letters, digits, `-` and `_`, and starts with a letter or a digit")
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

impl std::ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secrets {
    pub password: Secret,
    pub phrase: Secret,
}

impl Secrets {
    /// Fails unless they are fit to be an account's new ones.
    pub fn check(&self) -> Result<(), String> {
        for (what, secret, least) in
            [("password", &self.password, MIN_PASSWORD), ("vault phrase", &self.phrase, MIN_PHRASE)]
        {
            if secret.chars().count() < least {
                return Err(format!("the {what} needs at least {least} characters"));
            }
        }
        if self.password == self.phrase {
            return Err("the vault phrase must differ from the password".to_owned());
        }
        Ok(())
    }
}

/// `[accounts]` in `config.toml`. A session keeps the values that it began with.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// How long a session lasts.
    #[serde(with = "crate::config::duration")]
    pub session: Duration,
    /// After this long with no request and no run, the account locks.
    #[serde(with = "crate::config::duration")]
    pub idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { session: Duration::from_secs(12 * 3600), idle: Duration::from_secs(3600) }
    }
}

/// Creates an account; or, with a `proof`, gives one new secrets.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetSecrets {
    pub name: Name,
    pub secrets: Secrets,
    #[serde(default)]
    pub proof: Option<Proof>,
    #[serde(default)]
    pub timeouts: Timeouts,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    RecoveryKey(Secret),
    Secrets(Secrets),
}

#[derive(Serialize, Deserialize)]
pub struct Enrolled {
    /// That of a session which has given the phrase.
    pub token: Secret,
    pub recovery_key: Secret,
    /// Why the account could not be unlocked, though its secrets are set.
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    pub name: Name,
    pub secrets: Secrets,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub name: Name,
    pub password: Secret,
    #[serde(default)]
    pub timeouts: Timeouts,
}

#[derive(Serialize, Deserialize)]
pub struct SignedIn {
    pub token: Secret,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unlock {
    pub phrase: Secret,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// Whether an account has ever been created.
    pub enabled: bool,
    pub accounts: Vec<Name>,
    /// Those whose keys are in memory.
    pub open: Vec<Name>,
    /// A plain store that lies beside the accounts, and that contd no longer reads.
    pub stray_store: Option<std::path::PathBuf>,
    /// Of the request's session.
    pub account: Option<Name>,
    /// Whether that session has given the vault phrase.
    pub unlocked: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Locked {
    pub accounts: Vec<Name>,
    /// Those that keep their keys and caches until their work has ended.
    pub busy: Vec<Name>,
}

/// Lists the providers that have a stored key, after any change.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KeysRequest {
    pub config: crate::config::Config,
    /// By provider; `None` removes its key.
    pub set: std::collections::BTreeMap<String, Option<Secret>>,
}
