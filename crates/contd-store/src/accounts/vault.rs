//! An account's two secrets and its recovery key, and the root key that they guard.

use std::io;

use argon2::{Algorithm, Argon2, Params, Version};
use contd_core::account::Secrets;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::sealed::{Cipher, Key, random};
use crate::{Error, Result};

/// The version fixes the cost of Argon2id: 64 MiB, three passes, four lanes.
const VERSION: u32 = 1;
const COST: Params = match Params::new(64 << 10, 3, 4, None) {
    Ok(params) => params,
    Err(_) => panic!("they are within Argon2's bounds"),
};

/// All that an account's data is sealed under.
pub struct RootKey(pub(crate) Key);

impl RootKey {
    pub(crate) fn random() -> io::Result<Self> {
        Ok(Self(Key::new(random()?)))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Vault {
    version: u32,
    /// It holds nothing, so the password alone opens nothing.
    password: Slot,
    phrase: Slot,
    recovery: Slot,
}

/// Something sealed under a secret, in hex.
#[derive(Serialize, Deserialize)]
struct Slot {
    salt: String,
    sealed: String,
}

fn stretch(secret: &str, salt: &[u8]) -> io::Result<Cipher> {
    let mut key = Key::default();
    Argon2::new(Algorithm::Argon2id, Version::V0x13, COST)
        .hash_password_into(secret.as_bytes(), salt, &mut *key)
        .map_err(|error| io::Error::other(error.to_string()))?;
    Cipher::new(&key)
}

impl Slot {
    fn new(place: &str, secret: &str, content: &[u8]) -> io::Result<Self> {
        let salt = random::<16>()?;
        let sealed = stretch(secret, &salt)?.seal(place.as_bytes(), content)?;
        Ok(Self { salt: hex::encode(salt), sealed: hex::encode(sealed) })
    }

    fn open(&self, place: &str, secret: &str) -> io::Result<Option<Zeroizing<Vec<u8>>>> {
        let decode = |text| hex::decode(text).map_err(|_| io::Error::other(Error::Altered));
        let mut buffer = Zeroizing::new(decode(&self.sealed)?);
        Ok(stretch(secret, &decode(&self.salt)?)?
            .open(place.as_bytes(), &mut buffer)
            .ok()
            .map(|content| content.to_vec().into()))
    }

    fn root_key(&self, place: &str, secret: &str) -> io::Result<Option<RootKey>> {
        Ok(self
            .open(place, secret)?
            .and_then(|key| Some(RootKey(Key::new(key[..].try_into().ok()?)))))
    }
}

/// All its methods block, for a tenth of a second or more. A wrong secret gives `None` or `false`.
impl Vault {
    /// Also returns the recovery key, which is stored nowhere.
    pub(crate) fn new(root: &RootKey, secrets: &Secrets) -> Result<(Self, Zeroizing<String>)> {
        let recovery = Zeroizing::new(hex::encode(random::<20>()?));
        let vault = Self {
            version: VERSION,
            password: Slot::new("password", &secrets.password, &[])?,
            phrase: Slot::new("phrase", &secrets.phrase, &*root.0)?,
            recovery: Slot::new("recovery", &recovery, &*root.0)?,
        };
        let groups: Vec<_> =
            (0..recovery.len()).step_by(5).map(|start| &recovery[start..start + 5]).collect();
        Ok((vault, groups.join("-").into()))
    }

    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_slice(json)? {
            Versioned { version: VERSION } => Ok(serde_json::from_slice(json)?),
            Versioned { version } => Err(Error::NewerFormat { found: version, known: VERSION }),
        }
    }

    pub fn has_password(&self, password: &str) -> Result<bool> {
        Ok(self.password.open("password", password)?.is_some())
    }

    pub fn open(&self, phrase: &str) -> Result<Option<RootKey>> {
        Ok(self.phrase.root_key("phrase", phrase)?)
    }

    /// The key may be typed in either case, and grouped in any way.
    pub fn recover(&self, recovery_key: &str) -> Result<Option<RootKey>> {
        let digits = recovery_key
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .map(|digit| digit.to_ascii_lowercase());
        Ok(self.recovery.root_key("recovery", &Zeroizing::new(digits.collect::<String>()))?)
    }
}
